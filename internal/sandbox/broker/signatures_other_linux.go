//go:build !amd64

package broker

func olderSignatures() map[int32]signature { return nil }

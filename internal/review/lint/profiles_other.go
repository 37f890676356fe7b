//go:build !linux

package lint

import "os"

// loadProfile can only look for the file, since its calls are read against the kernel that will run them.
func loadProfile(path string) error {
	_, err := os.Stat(path)
	return err
}

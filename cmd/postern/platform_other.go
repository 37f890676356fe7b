//go:build !linux

package main

import "github.com/spf13/cobra"

func runHelper() bool { return false }

// platformCommands is empty: only Linux can enforce a policy, though any system can read one.
func platformCommands() []*cobra.Command { return nil }

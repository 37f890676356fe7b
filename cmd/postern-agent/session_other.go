//go:build !linux

package main

import (
	"github.com/spf13/cobra"

	"postern/internal/tool/knowledge"
)

func runHelper() bool { return knowledge.RunHelper() }

// sessionCommands is empty: only Linux can confine a tool.
func sessionCommands() []*cobra.Command { return nil }

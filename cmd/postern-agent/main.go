// Command postern-agent lets a local model use tools, each call checked, confined and filtered.
package main

import (
	"os"

	"postern/cmd/internal/cli"
)

func main() {
	if !runHelper() {
		os.Exit(cli.Execute("postern-agent", "Let a local model use tools, each call checked, confined and filtered", append(sessionCommands(), knowledgeCommand())...))
	}
}

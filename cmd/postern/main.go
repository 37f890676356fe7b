// Command postern lets only what a policy allows leave an AI agent's machine.
//
//go:debug multipathtcp=0
package main

import (
	"os"

	"postern/cmd/internal/cli"
)

func main() {
	if !runHelper() {
		os.Exit(cli.Execute("postern", "Let only what a policy allows leave an AI agent's machine", append(platformCommands(), policyCommand(), auditCommand())...))
	}
}

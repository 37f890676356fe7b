// Command postern-agent lets a local model use tools, each call checked, confined and filtered.
package main

import (
	"os"

	"postern/internal/cli"
	"postern/internal/knowledge"
)

func main() {
	if knowledge.RunHelper() {
		return
	}
	os.Exit(cli.Execute("postern-agent", "Let a local model use tools, each call checked, confined and filtered", knowledgeCommand()))
}

package outline

import (
	"fmt"
	"path/filepath"

	"postern/internal/plain"
)

// Parts is what a policy was read from, with all that it includes.
type Parts struct {
	// All holds the Files and the presets.
	All, Files, Folders []string
	// Lists holds the list files, and Hash is the SHA-256 that stands for the whole.
	Lists []string
	Hash  string
	// Unread holds the folders below those with *.hcl files that are no part of it.
	Unread []string
	// Powers holds what is more than a rule or a test, in the files that only an include names.
	Powers []Power
}

// Power is a block or an attribute, and where it is.
type Power struct {
	Word  string
	Place Place
}

// Names holds the labels of blocks.
type Names []string

// Remark says what every command that loads the policy must.
func (p *Parts) Remark(notify func(string)) {
	for _, folder := range p.Unread {
		whole, _ := filepath.Abs(folder) // it has just been read
		notify(plain.Text(fmt.Sprintf("%s holds *.hcl files, but a subfolder is not read: for them to count, write include = [%q] in the policy", folder, whole)))
	}
}

// Lack is something of the host's that a command was not given, and has probably looked for.
type Lack struct {
	What string
	// Flag, with Value, would give it.
	Flag, Value string
}

// RunUnasked lists the files of a project that editors, shells and agents on the host run, or obey, without asking.
func RunUnasked() []string {
	return []string{
		".mcp.json", ".envrc", ".vscode", ".idea", ".zed", ".cursor", ".devcontainer", ".claude/settings.json", ".claude/settings.local.json",
		".claude/hooks", ".codex", ".gemini/settings.json", ".opencode", "opencode.json", "opencode.jsonc",
	}
}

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

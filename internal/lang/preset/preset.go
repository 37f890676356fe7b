// Package preset holds the policies that come with postern. None of them may apply unless it is named.
package preset

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"
)

// Prefix begins what stands for a preset in the place of a path.
const Prefix = "preset:"

//go:embed *.hcl
var files embed.FS

// Named reports whether a path stands for a preset.
func Named(path string) bool { return strings.HasPrefix(path, Prefix) }

// Path is what stands for a preset, however its name was typed.
func Path(name string) string {
	return Prefix + strings.TrimSpace(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(name)), Prefix))
}

// Names lists the presets in order.
func Names() (names []string) {
	entries, _ := files.ReadDir(".") // it is in the program
	for _, entry := range entries {
		names = append(names, strings.TrimSuffix(entry.Name(), ".hcl"))
	}
	return names
}

// Text returns a preset's HCL, whose first line says what it is for.
func Text(name string) ([]byte, error) {
	text, err := files.ReadFile(strings.TrimPrefix(Path(name), Prefix) + ".hcl")
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: Path(name), Err: fmt.Errorf("there is no such preset; there are %s", strings.Join(Names(), ", "))}
	}
	return text, nil
}

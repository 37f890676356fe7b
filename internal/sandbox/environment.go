package sandbox

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
)

// Environment picks the command's variables: those that say nothing secret and
// those that match pass, then the sandbox's own, then each NAME or NAME=VALUE of flags.
func Environment(pass []string, own map[string]string, flags []string) ([]string, error) {
	patterns := slices.Concat(pass, []string{
		"PATH", "SHELL", "USER", "LOGNAME", "TZ", "LANG", "LANGUAGE", "LC_*",
		"TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLORTERM", "NO_COLOR", "COLUMNS", "LINES",
	})
	set := map[string]string{}
	for _, flag := range flags {
		switch name, value, hasValue := strings.Cut(flag, "="); {
		case name == "":
			return nil, fmt.Errorf("--env %q has no name: write NAME or NAME=VALUE", flag)
		case hasValue:
			set[name] = value
		default:
			patterns = append(patterns, name)
		}
	}
	chosen := map[string]string{}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if slices.ContainsFunc(patterns, func(pattern string) bool {
			matches, _ := path.Match(pattern, name)
			return matches
		}) {
			chosen[name] = value
		}
	}
	maps.Copy(chosen, own)
	maps.Copy(chosen, set)
	var env []string
	for _, name := range slices.Sorted(maps.Keys(chosen)) {
		env = append(env, name+"="+chosen[name])
	}
	return env, nil
}

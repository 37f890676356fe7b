package git

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
)

// maxIncludes bounds the files that one repository's config is read from.
const maxIncludes = 100

// setting has a key in lower case, without its subsection.
type setting struct{ key, value string }

func readConfig(path string) (settings []setting) {
	content, _ := readFile(path, maxText) // git passes over a missing file too
	text := strings.NewReplacer("\\\r\n", "", "\\\n", "", "\ufeff", "").Replace(string(content))
	section := ""
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if header, found := strings.CutPrefix(line, "["); found {
			section = header[:max(0, strings.IndexAny(header, " \t.]"))]
			_, line, _ = strings.Cut(header[strings.Index(header, `"]`)+1:], "]")
		}
		if name, value, found := strings.Cut(line, "="); found {
			settings = append(settings, setting{strings.ToLower(section + "." + strings.TrimSpace(name)), unquote(value)})
		}
	}
	return settings
}

func unquote(text string) string {
	var value []byte
	quoted := false
	for i := 0; i < len(text) && (quoted || text[i] != '#' && text[i] != ';'); i++ {
		switch {
		case text[i] == '"':
			quoted = !quoted
		case text[i] == '\\' && i+1 < len(text):
			i++
			value = append(value, text[i])
		default:
			value = append(value, text[i])
		}
	}
	return strings.TrimSpace(string(value))
}

// Obeyed lists the paths from which git takes the repository's settings and hooks, whether
// or not they exist. Some may lie in the working tree. An include counts whatever its condition.
func (r Repository) Obeyed() []string {
	home := os.Getenv("HOME")
	configs := []string{
		r.Common + "/config", r.Folder + "/config.worktree", cmp.Or(os.Getenv("GIT_CONFIG_GLOBAL"), home+"/.gitconfig"),
		cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config") + "/git/config", "/etc/gitconfig",
	}
	obeyed, hooks := []string{configs[0], configs[1]}, []string{r.Common + "/hooks"}
	for i := 0; i < min(len(configs), maxIncludes); i++ {
		for _, s := range readConfig(configs[i]) {
			if rest, found := strings.CutPrefix(s.value, "~/"); found {
				s.value = home + "/" + rest
			}
			switch {
			case s.value == "":
			case s.key == "include.path", s.key == "includeif.path":
				included := from(filepath.Dir(configs[i]), s.value)
				configs, obeyed = append(configs, included), append(obeyed, included)
			case s.key == "core.hookspath":
				hooks = append(hooks, from(r.Tree, s.value))
			case s.key == "core.fsmonitor" && strings.Contains(s.value, "/"):
				obeyed = append(obeyed, from(r.Tree, s.value))
			}
		}
	}
	for _, folder := range hooks {
		obeyed = append(obeyed, folder)
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			if entry.Type()&os.ModeSymlink != 0 {
				obeyed = append(obeyed, filepath.Join(folder, entry.Name()))
			}
		}
	}
	return obeyed
}

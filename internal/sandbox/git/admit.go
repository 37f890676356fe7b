package git

import (
	"regexp"
	"slices"
	"strings"
)

// Admits reports whether a Vetted file may go from one content to another. name is from the top of its git folder.
func Admits(name, current, next string) bool {
	switch name {
	case "HEAD": // with one that it cannot read, git passes over .git, and may take the working tree for a bare repository
		return regexp.MustCompile(`^(ref: refs/[^\x00- ]+|[0-9a-f]{40}|[0-9a-f]{64})\n?$`).MatchString(next)
	case "config":
		return admitsConfig(splitConfig(current), splitConfig(next))
	}
	return name == "logs/HEAD"
}

// configText is a config file by its lines. They are compared as text, so that git cannot read more into a change than is read here.
type configText struct {
	// fixed holds the lines outside the sections of branches and submodules, each after its section's header.
	fixed []string
	// branches holds the lines of any branch, since git renames those sections. submodules holds them by header.
	branches   []string
	submodules map[string][]string
	remotes    []string
}

func splitConfig(text string) configText {
	c, header, kind := configText{submodules: map[string][]string{}}, "", ""
	plainHeader := regexp.MustCompile(`^\[(branch|submodule|remote) "([^"\\\x00-\x1f]+)"\]$`)
	// No admitted line has a NUL, so none can be continued or be a continuation.
	for line := range strings.Lines(strings.NewReplacer("\\\n", "\\\x00", "\\\r\n", "\\\r\x00").Replace(text)) {
		line = strings.TrimSuffix(line, "\n")
		if strings.HasPrefix(strings.TrimSpace(line), "[") {
			header, kind = line, ""
			if parts := plainHeader.FindStringSubmatch(line); parts != nil && parts[1] == "remote" {
				c.remotes = append(c.remotes, parts[2])
			} else if parts != nil {
				kind = parts[1]
				continue
			}
		}
		switch kind {
		case "branch":
			c.branches = append(c.branches, line)
		case "submodule":
			c.submodules[header] = append(c.submodules[header], line)
		default:
			c.fixed = append(c.fixed, header+"\n"+line)
		}
	}
	return c
}

// admitsConfig lets a branch follow a remote that exists, and a submodule be registered.
func admitsConfig(current, next configText) bool {
	tracking := regexp.MustCompile(`^\t(merge = (refs/[^\x00- "\\#;]+|"refs/[^\x00- "\\]+")|rebase = true|remote = \.)$`)
	registered := regexp.MustCompile(`^\t(active = true|update = (checkout|rebase|merge|none)|url = [\w/][\w@/.~+%-]*(:[\w@/.~+%-]+)*)$`)
	for _, line := range next.branches {
		remote, isRemote := strings.CutPrefix(line, "\tremote = ")
		isKnown := slices.Contains(current.branches, line) || isRemote && slices.Contains(current.remotes, remote)
		if !isKnown && !tracking.MatchString(line) {
			return false
		}
	}
	for header, lines := range next.submodules {
		for _, line := range lines {
			if !slices.Contains(current.submodules[header], line) && !registered.MatchString(line) {
				return false
			}
		}
	}
	return slices.Equal(current.fixed, next.fixed)
}

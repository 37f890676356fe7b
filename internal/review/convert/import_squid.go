package convert

import (
	"cmp"
	"slices"
	"strings"
)

// squidLine is a line with its continuations, less its comment.
type squidLine struct {
	number int
	words  []string
}

func squidLines(text []byte) (lines []squidLine) {
	var open []string
	for n, line := range strings.Split(strings.ReplaceAll(string(text), "\r", "\n"), "\n") {
		line, continues := strings.CutSuffix(strings.TrimSpace(line), `\`)
		words := strings.Fields(line)
		if comment := slices.IndexFunc(words, func(word string) bool { return word[0] == '#' }); comment >= 0 {
			words, continues = words[:comment], false
		}
		open = append(open, words...)
		if !continues && len(open) > 0 {
			lines, open = append(lines, squidLine{n + 1, open}), nil
		}
	}
	return lines
}

func (l squidLine) is(directive string) bool {
	return len(l.words) > 1 && strings.EqualFold(l.words[0], directive)
}

// squid reads a whole squid.conf if it says what is allowed, and otherwise one list.
func (i *importer) squid(text []byte) {
	lines := squidLines(text)
	whole := slices.ContainsFunc(lines, func(l squidLine) bool { return l.is("http_access") })
	switch {
	case whole && i.Select == "" && i.Deny:
		i.fail(1, "--deny is for a list, and http_access says itself what is refused: leave it out, or choose an ACL with --select")
	case whole && i.Select == "":
		i.squidConf(lines)
	default:
		i.squidList(lines, whole)
	}
}

// squidList reads one entry on each line, or the acl lines of one name.
func (i *importer) squidList(lines []squidLine, amongOthers bool) {
	list, acl := hostList{}, i.Select
	for _, l := range lines {
		switch words := l.words; {
		case l.is("acl") && len(words) > 2 && strings.EqualFold(words[2], "dstdomain"):
			acl = cmp.Or(acl, words[1])
			if acl == words[1] {
				for _, word := range words[3:] {
					i.squidEntry(list, l.number, word, true)
				}
			} else if i.Select == "" {
				i.fail(l.number, "%.80q is a second ACL, and only http_access says which of them is allowed: choose one with --select", words[1])
			}
		case amongOthers:
		case len(words) > 1:
			i.fail(l.number, "this is not an entry of a list, and there is no http_access line: write one name on each line, or import the whole squid.conf")
		default:
			i.squidEntry(list, l.number, words[0], false)
		}
	}
	if len(list) == 0 {
		i.fail(1, "there is no name to import: check the file, and any --select")
	}
	if i.Deny {
		i.hosts("deny", cmp.Or(acl, "squid"), list, nil)
		return
	}
	i.hosts("allow", cmp.Or(acl, "squid"), list, nil)
	i.note("a Squid list does not say what is done with it, so it is taken to allow: give --deny for a block list")
	i.note(webPortsOnly)
}

// squidEntry is stricter about what is in an acl line than about a pasted one, which need not be Squid's.
func (i *importer) squidEntry(list hostList, line int, entry string, inACL bool) {
	if entry == "-n" || entry == "-i" || entry == "--" {
		return
	}
	rest, dotted := strings.CutPrefix(entry, ".")
	switch h, err := parseHost(rest); {
	case entry[0] == '"':
		i.fail(line, "this names another file: import that file itself")
	case err != nil:
		i.fail(line, "%v", err)
	case h.cidr.IsValid() && inACL && !i.Deny:
		i.noteAt(line, "left out the address %s: a rule with cidrs would also match the names that lead there", rest)
	case strings.HasPrefix(h.glob, "*") && !i.Deny:
		i.noteAt(line, "left out %s: in Squid a * matches nothing, and %s would match the name and all below it", entry, strings.TrimPrefix(entry, "*"))
	case dotted && h.glob != "":
		list.add(h)
		h.glob = "*." + h.glob
		list.add(h)
	default:
		list.add(h)
	}
}

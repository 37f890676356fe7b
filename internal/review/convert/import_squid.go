package convert

import (
	"cmp"
	"slices"
	"strings"

	"postern/rules"
)

// squidList is the entries of one dstdomain ACL.
type squidList struct {
	acl                string
	domains, addresses []string
}

// squid reads a file of dstdomain entries, or acl lines that hold them. It reads
// no other directive: passing over an http_access line could allow more.
func (i *importer) squid(text []byte) {
	list, number := squidList{acl: i.Select}, 0
	for line := range strings.Lines(string(text)) {
		number++
		words := strings.Fields(line)
		if comment := slices.IndexFunc(words, func(word string) bool { return word[0] == '#' }); comment >= 0 {
			words = words[:comment]
		}
		switch {
		case len(words) > 2 && strings.EqualFold(words[0], "acl") && strings.EqualFold(words[2], "dstdomain"):
			list.acl = cmp.Or(list.acl, words[1])
			if list.acl == words[1] {
				for _, word := range words[3:] {
					i.squidEntry(&list, number, word)
				}
			} else if i.Select == "" {
				i.fail(number, "%.80q is a second ACL, and only http_access says which of them is allowed: choose one with --select", words[1])
			}
		case len(words) > 1:
			i.fail(number, "this is not an entry of a dstdomain list: write one name on each line, and leave out the rest of squid.conf")
		case len(words) == 1:
			i.squidEntry(&list, number, words[0])
		}
	}
	if list.domains == nil && list.addresses == nil {
		i.fail(1, "there is no name to import: check the file, and any --select")
	}
	label := cmp.Or(list.acl, "squid")
	if !i.Deny {
		i.domains("allow", label, list.domains, nil)
		i.note("a Squid list does not say what is done with it, so it is taken to allow: give --deny for a block list")
		i.note(webPortsOnly)
		return
	}
	i.domains("deny", label, list.domains, nil)
	if list.addresses != nil {
		i.rule("deny", label+"-addresses", func() { i.out.Strings("cidrs", list.addresses) })
	}
}

func (i *importer) squidEntry(list *squidList, line int, entry string) {
	rest, starred := strings.CutPrefix(entry, "*.")
	rest, dotted := strings.CutPrefix(rest, ".")
	switch name, a, err := rules.ParseHost(rest); {
	case entry == "-n", entry == "-i", entry == "--":
	case entry[0] == '"':
		i.fail(line, "this names another file: import that file itself")
	case err != nil:
		i.fail(line, "%v", err)
	case a.IsValid() && i.Deny:
		list.addresses = append(list.addresses, a.String())
	case a.IsValid():
		i.noteAt(line, "left out the address %s: a rule with cidrs would also match the names that lead there", a)
	case starred && i.Deny:
		list.domains = append(list.domains, "*."+name.String())
	case starred:
		i.noteAt(line, "left out %s: in Squid a * matches nothing, and .%s would match the name and all below it", entry, name)
	case dotted:
		list.domains = append(list.domains, name.String(), "*."+name.String())
	default:
		list.domains = append(list.domains, name.String())
	}
}

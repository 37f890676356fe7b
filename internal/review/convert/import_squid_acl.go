package convert

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go4.org/netipx"

	"postern/internal/lang/portset"
)

// squidACL is the values of one name. Its kind is empty if postern cannot say what it matches.
type squidACL struct {
	kind      string
	globs     []string
	addresses netipx.IPSetBuilder
	ports     []portset.Range
}

const builtInACLs = `
	acl all src 0.0.0.0/0 ::/0
	acl localhost src 127.0.0.1 ::1
	acl to_localhost dst 127.0.0.0/8 0.0.0.0 ::1 ::
	acl to_linklocal dst 169.254.0.0/16 fe80::/10
	acl CONNECT method CONNECT
	acl manager proto cache_object`

func (c *squidConf) acl(l squidLine) {
	if len(l.words) < 3 {
		c.fail(l.number, "this acl has no type: write acl NAME TYPE VALUE")
		return
	}
	name, kind := strings.ToLower(l.words[1]), strings.ToLower(l.words[2])
	if c.acls[name] == nil {
		c.acls[name] = &squidACL{kind: kind}
	}
	a := c.acls[name]
	for _, value := range c.values(l, a) {
		if a.kind != kind || !a.add(value) {
			a.kind = ""
		}
	}
}

// values reads the files that a line names.
func (c *squidConf) values(l squidLine, a *squidACL) (values []string) {
	for _, word := range l.words[3:] {
		if word[0] != '"' {
			values = append(values, word)
			continue
		}
		text, err := c.readBeside(strings.Trim(word, `"`))
		if err != nil {
			c.noteAt(l.number, "the ACL %s is not known, since its file cannot be read: %v", l.words[1], err)
			a.kind = ""
		}
		for _, line := range squidLines(text) {
			values = append(values, line.words...)
		}
	}
	return slices.DeleteFunc(values, func(value string) bool { return value[0] == '-' })
}

// beside finds a path that the file names.
func (i *importer) beside(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(i.Path), path)
}

func (c *squidConf) readBeside(path string) ([]byte, error) {
	path = c.beside(path)
	c.files++
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() || c.files > maxSquidFiles || c.bytes > maxInput {
		return nil, &os.PathError{Op: "read", Path: path, Err: os.ErrInvalid}
	}
	text, err := readInput(path)
	c.bytes += len(text)
	return text, err
}

// add reports false for a value that it does not understand.
func (a *squidACL) add(value string) bool {
	switch a.kind {
	case "dstdomain":
		rest, dotted := strings.CutPrefix(value, ".")
		h, err := parseHost(rest)
		switch {
		case err != nil || h.port != 0:
			return false
		case h.cidr.IsValid():
			a.addresses.AddPrefix(h.cidr)
		case h.glob[0] == '*': // which matches nothing in Squid
		case dotted:
			a.globs = append(a.globs, h.glob, "*."+h.glob)
		default:
			a.globs = append(a.globs, h.glob)
		}
		return true
	case "src", "dst":
		r, err := netipx.ParseIPRange(value)
		if h, notHost := parseHost(value); notHost == nil && h.cidr.IsValid() && h.port == 0 {
			r, err = netipx.RangeOfPrefix(h.cidr.Masked()), nil
		}
		if value == "all" {
			a.addresses.AddSet(everywhere)
		} else if err == nil {
			a.addresses.AddRange(r)
		}
		return err == nil || value == "all"
	case "port":
		first, last, isRange := strings.Cut(value, "-")
		if !isRange {
			last = first
		}
		low, errLow := strconv.ParseUint(first, 10, 16)
		high, errHigh := strconv.ParseUint(last, 10, 16)
		a.ports = append(a.ports, portset.Range{Low: uint16(low), High: uint16(high)})
		return errLow == nil && errHigh == nil && low <= high
	case "method":
		return strings.EqualFold(value, "CONNECT")
	case "proto":
		return value == "cache_object"
	}
	return false
}

func (a *squidACL) set() *netipx.IPSet {
	set, _ := a.addresses.IPSet() // only sound ranges were added
	return set
}

func spellPrefixes(prefixes []netip.Prefix) (words []string) {
	for _, p := range prefixes {
		words = append(words, p.String())
	}
	return words
}

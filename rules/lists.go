package rules

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"

	"postern/internal/lang/namelist"
	"postern/internal/lang/outline"
	"postern/internal/plain"
	"postern/rules/internal/syntax"
)

// These bound all the list files of a policy together.
const (
	maxListBytes = 120 << 20
	maxListNames = 2_000_000
	maxListCIDRs = 250_000
)

var errListsTooLarge = syntax.Mistake{
	Cause: fmt.Sprintf("the list files hold more than %d MiB, %d names or %d CIDRs", maxListBytes>>20, maxListNames, maxListCIDRs),
	Fix:   "use wildcards and wider CIDRs, or fewer lists",
}

// nameList is a domains_file.
type nameList struct {
	exact, below namelist.Set
	// wild says that it has wildcards.
	wild bool
}

func (l *nameList) has(p outline.Pattern) bool {
	if p.Below {
		return l.wild && l.below.Contains(p.Name)
	}
	return l.exact.Contains(p.Name)
}

func (l *nameList) appendTo(patterns []outline.Pattern) []outline.Pattern {
	for name := range l.exact.All() {
		patterns = append(patterns, outline.Pattern{Name: name})
	}
	for name := range l.below.All() {
		patterns = append(patterns, outline.Pattern{Name: name, Below: true})
	}
	return patterns
}

// lists holds the files that have been read, each once however many rules name it.
type lists struct {
	names                       map[string]*nameList
	cidrs                       map[string][]netip.Prefix
	bytes, nameCount, cidrCount int
}

func (d *decoder) domainsFile(v syntax.Value) *nameList {
	path := d.relativePath(v)
	if known := d.lists.names[path]; known != nil {
		return known
	}
	var exact, below namelist.Builder
	list := new(nameList)
	d.readList(v, path, func(first string, rest []string) (added int, err error) {
		entries := []string{first}
		if len(rest) > 0 {
			if _, err := netip.ParseAddr(first); err != nil {
				return 0, errTwoEntries
			}
			entries = slices.DeleteFunc(rest, isHostsBoilerplate)
		}
		for _, entry := range entries {
			p, err := parsePattern(entry)
			if err != nil {
				return 0, err
			}
			into := &exact
			if p.Below {
				into, list.wild = &below, true
			}
			d.lists.nameCount++
			if d.lists.nameCount > maxListNames || !into.Add(p.Name) {
				return 0, errListsTooLarge
			}
		}
		return len(entries), nil
	})
	list.exact, list.below, d.lists.names[path] = exact.Set(), below.Set(), list
	return list
}

var errTwoEntries = syntax.Mistake{Cause: "this line has more than one entry", Fix: `write one on each line, or "0.0.0.0 name"; a comment begins with #`}

// isHostsBoilerplate is true of what every hosts file says about its own machine.
func isHostsBoilerplate(name string) bool {
	name = strings.ToLower(name)
	switch name {
	case "localhost", "localhost.localdomain", "local", "broadcasthost", "0.0.0.0":
		return true
	}
	return strings.HasPrefix(name, "ip6-") && !strings.Contains(name, ".")
}

func (d *decoder) cidrsFile(v syntax.Value) []netip.Prefix {
	path := d.relativePath(v)
	list, known := d.lists.cidrs[path]
	if known {
		return list
	}
	d.readList(v, path, func(first string, rest []string) (added int, err error) {
		if len(rest) > 0 && len(slices.DeleteFunc(slices.Clone(rest), isHostsBoilerplate)) == 0 {
			return 0, nil
		}
		prefix, err := parsePrefix(first)
		d.lists.cidrCount++
		switch {
		case err != nil:
			return 0, err
		case d.lists.cidrCount > maxListCIDRs:
			return 0, errListsTooLarge
		case slices.ContainsFunc(rest, func(word string) bool { _, err := ParseName(word); return err != nil }):
			return 0, errTwoEntries
		case len(rest) > 0 && (prefix.Addr().IsUnspecified() || prefix.Addr().IsLoopback()):
			return 0, syntax.Mistake{Cause: "this line is about a name, and its address leads nowhere", Fix: "name the file in domains_file"}
		}
		list = append(list, prefix)
		return 1, nil
	})
	d.lists.cidrs[path] = list
	return list
}

// readList hands over the words of each line that has any.
func (d *decoder) readList(v syntax.Value, path string, take func(first string, rest []string) (added int, err error)) {
	if path == "" {
		return
	}
	file, err := openList(path)
	if err != nil {
		d.Report(v.Range, "this list cannot be read: "+err.Error(), "name a file, relative to this one")
		return
	}
	defer file.Close()
	d.policy.parts.Lists = append(d.policy.parts.Lists, path)
	lines := bufio.NewScanner(io.TeeReader(plain.Reader(file), d.digest))
	lines.Split(splitLines)
	number, entries, faults := 1, 0, 0
	for ; faults < maxListFaults && lines.Scan(); number++ {
		line := lines.Text()
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		d.lists.bytes += len(lines.Bytes()) + 1
		added, err := 0, error(nil)
		if words := strings.Fields(strings.TrimPrefix(line, "\ufeff")); d.lists.bytes > maxListBytes { // files that were joined each keep their mark
			err = errListsTooLarge
		} else if len(words) > 0 {
			added, err = take(words[0], words[1:])
		}
		entries += added
		if err != nil {
			d.ReportLine(path, number, err)
			faults++
		}
		if errors.Is(err, errListsTooLarge) {
			return
		}
	}
	switch {
	case errors.Is(lines.Err(), bufio.ErrTooLong):
		d.ReportLine(path, number, syntax.Mistake{Cause: "this line is longer than 64 KiB", Fix: "write one entry on each line"})
	case lines.Err() != nil:
		d.Report(v.Range, "this list cannot be read: "+lines.Err().Error(), "save it again")
	case entries == 0 && faults == 0:
		d.Report(v.Range, "the list "+path+" is empty, which could mean nothing or everything", "add an entry, or remove the rule")
	}
}

const maxListFaults = 10

func openList(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New(path + " is not a file")
	}
	return os.Open(path)
}

// splitLines ends a line at LF, CRLF or CR.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	end := bytes.IndexAny(data, "\r\n")
	if end < 0 || data[end] == '\n' || end+1 == len(data) || data[end+1] == '\n' {
		return bufio.ScanLines(data, atEOF)
	}
	return end + 1, data[:end], nil
}

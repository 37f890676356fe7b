package diff

import (
	"cmp"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"go4.org/netipx"
)

// edit is one attribute's values in the two policies, and the blocks that hold them.
type edit struct {
	before, after []string
	was, is       *block
}

func (e edit) reversed() edit { return edit{e.after, e.before, e.is, e.was} }

// judge says what an edit does. It is asked only if the spellings differ.
type judge func(edit) Effect

func always(effect Effect) judge { return func(edit) Effect { return effect } }

func effectOf(gains, loses bool) Effect {
	switch {
	case gains:
		return Wider
	case loses:
		return Narrower
	}
	return 0
}

// granting is for a list whose entries each give something. covers says that one entry gives all that another does.
func granting(covers func(wide, narrow string) bool) judge {
	exceeds := func(list, others []string) bool {
		return slices.ContainsFunc(without(list, others), func(entry string) bool {
			return covers == nil || !slices.ContainsFunc(others, func(other string) bool { return covers(other, entry) })
		})
	}
	return func(e edit) Effect { return effectOf(exceeds(e.after, e.before), exceeds(e.before, e.after)) }
}

// opposite is for a list whose entries each take something away, or a bound from below.
func opposite(j judge) judge { return func(e edit) Effect { return j(e.reversed()) } }

// limiting is for an attribute without which there is no limit.
func limiting(j judge) judge {
	return func(e edit) Effect {
		if e.before == nil || e.after == nil {
			return effectOf(e.after == nil, true)
		}
		return j(e)
	}
}

// either is for an attribute that has a meaning, but no direction.
func either(j judge) judge {
	return func(e edit) Effect {
		if j(e) == 0 {
			return 0
		}
		return Unproven
	}
}

func numeric(e edit) Effect {
	before, errBefore := strconv.ParseFloat(strings.Join(e.before, " "), 64)
	after, errAfter := strconv.ParseFloat(strings.Join(e.after, " "), 64)
	if cmp.Or(errBefore, errAfter) != nil || math.IsNaN(before+after) {
		return Unproven
	}
	return effectOf(after > before, after < before)
}

func addresses(e edit) Effect {
	return effectOf(spellRanges(difference(e.after, e.before)) != nil, spellRanges(difference(e.before, e.after)) != nil)
}

func difference(cidrs, less []string) *netipx.IPSetBuilder {
	rest := new(netipx.IPSetBuilder)
	for _, p := range prefixesOf(cidrs) {
		rest.AddPrefix(p)
	}
	for _, p := range prefixesOf(less) {
		rest.RemovePrefix(p)
	}
	return rest
}

func coversVariable(wide, narrow string) bool {
	matches, _ := path.Match(wide, narrow)
	return matches
}

func coversName(wide, narrow string) bool {
	suffix, wild := strings.CutPrefix(wide, "*")
	return wild && strings.HasSuffix(narrow, suffix)
}

// readable judges paths to read. One that leaves the list may be left to a writable
// folder around it, and one that comes from write was readable already. No path is
// taken to cover another, since a link inside it can lead anywhere.
func readable(inWritableFolder bool) judge {
	return func(e edit) Effect {
		written := e.is.values["write"]
		for _, gone := range without(without(e.before, e.after), written) {
			relative := !strings.HasPrefix(gone, "/") && !strings.HasPrefix(gone, "~") && !strings.HasPrefix(gone, "..")
			if relative && (inWritableFolder || slices.Contains(written, ".")) ||
				slices.ContainsFunc(written, func(folder string) bool { return strings.HasPrefix(gone, strings.TrimSuffix(folder, "/")+"/") }) {
				return Unproven
			}
		}
		return granting(nil)(edit{before: slices.Concat(e.before, without(e.was.values["write"], written)), after: without(e.after, written)})
	}
}

// allowedFlags knows that an allowed flag is not taken for the abbreviation of a denied one.
func allowedFlags(e edit) Effect {
	if e.before != nil || e.after == nil {
		return limiting(granting(nil))(e)
	}
	name := func(flag string) string {
		flag, _, _ = strings.Cut(strings.TrimLeft(flag, "-"), "=")
		return strings.ReplaceAll(strings.ToLower(flag), "_", "-")
	}
	for _, allowed := range e.after {
		for _, denied := range e.was.values["deny_flags"] {
			rest, begins := strings.CutPrefix(name(denied), name(allowed))
			if !begins || rest == "" {
				continue
			}
			// One letter after one dash shortens a long flag only in a cluster, or with a value joined to it.
			short := len(name(allowed)) == 1 && !strings.HasPrefix(allowed, "--") && strings.HasPrefix(denied, "--")
			if !short || rest[0] < 'a' || rest[0] > 'z' || slices.ContainsFunc(e.after, func(other string) bool { return name(other) == rest[:1] }) {
				return Unproven
			}
		}
	}
	return Narrower
}

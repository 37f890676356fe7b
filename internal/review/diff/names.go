package diff

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"postern/internal/lang/outline"
	"postern/rules"
)

// nameSpace divides all names. An atom is a listed name, or the names below a
// wildcard that nothing narrower lists.
type nameSpace struct {
	partition
	atoms []nameAtom
}

type nameAtom struct {
	pattern outline.Pattern
	sample  rules.Name
	// above is the nearest wildcard that covers it, or -1.
	above int
	below []int
}

func newNameSpace(listed marks[outline.Pattern], policies [2]*rules.Policy, zones []string, b *budget) *nameSpace {
	// postern answers these itself, so each is a class of its own.
	local := []string{"localhost", "in-addr.arpa", "ip6.arpa"}
	for i, name := range slices.Concat(local, zones) {
		own := mark{fact: newFact(min(i, len(local)), noted)}
		listed.add(outline.Pattern{Name: name}, own)
		listed.add(outline.Pattern{Name: name, Below: true}, own)
	}
	root := outline.Pattern{Below: true}
	listed[root] = slices.Clip(listed[root])

	s, wildcards := new(nameSpace), map[string]int{}
	for i, p := range slices.SortedFunc(maps.Keys(listed), byPattern) {
		s.atoms = append(s.atoms, nameAtom{pattern: p})
		if p.Below {
			wildcards[p.Name] = i
		}
	}
	above := func(name string) int {
		for parent := range outline.Parents(name) {
			if i, found := wildcards[parent]; found {
				return i
			}
		}
		return -1
	}
	for i := range s.atoms {
		a := &s.atoms[i]
		a.above = above(a.pattern.Name)
		a.sample = sampleName(a.pattern, func(name string) bool {
			_, taken := listed[outline.Pattern{Name: name}]
			return !taken && above(name) == i
		})
	}
	var covering []mark
	for i, a := range s.atoms {
		if !a.sample.IsValid() {
			continue
		}
		if a.above >= 0 {
			s.atoms[a.above].below = append(s.atoms[a.above].below, i)
		}
		covering = covering[:0]
		for j := i; j >= 0; j = s.atoms[j].above {
			covering = append(covering, listed[s.atoms[j].pattern]...)
		}
		if !b.spend(len(covering)) {
			break
		}
		facts, nature := factsOf(covering, 0), 0
		for _, f := range facts {
			if !f.isListing() {
				nature |= 4 << f.number()
			}
		}
		for side, policy := range policies {
			if policy.Zone(a.sample) != nil {
				nature |= 1 << side
			}
		}
		s.add(i, nature, facts)
	}
	return s
}

func byPattern(a, b outline.Pattern) int {
	if order := strings.Compare(a.Name, b.Name); order != 0 {
		return order
	}
	return cmp.Compare(len(a.String()), len(b.String()))
}

// sampleName is invalid for a wildcard so long that no further name fits below it.
func sampleName(p outline.Pattern, free func(string) bool) rules.Name {
	if !p.Below {
		name, _ := rules.ParseName(p.Name)
		return name
	}
	const letters = "abcdefghijklmnopqrstuvwxyz0123456789-_"
	for n := -2; ; n++ {
		label := "other"
		if n == -2 && p.Name == "" {
			label = "other.example"
		} else if n >= 0 {
			label = ""
			for rest := n; rest >= 0; rest = rest/len(letters) - 1 {
				label += string(letters[rest%len(letters)])
			}
		}
		text := strings.TrimSuffix(label+"."+p.Name, ".")
		if name, err := rules.ParseName(text); err == nil && free(text) {
			return name
		}
		if n >= 0 && len(text) > 253 {
			return rules.Name{}
		}
	}
}

// describe lists a set as patterns, of which the narrowest that matches a name decides.
func (s *nameSpace) describe(set span) (names, except []string) {
	atoms := set.atoms()
	has := func(atom int) bool {
		_, found := slices.BinarySearch(atoms, atom)
		return found
	}
	for _, atom := range atoms {
		a := s.atoms[atom]
		if !has(a.above) {
			names = append(names, a.pattern.String())
		}
		for _, inner := range a.below {
			if !has(inner) {
				except = append(except, s.atoms[inner].pattern.String())
			}
		}
	}
	return names, except
}

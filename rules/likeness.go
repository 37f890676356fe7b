package rules

import (
	"encoding/binary"

	"postern/internal/lang/outline"
)

// Likeness is the same for two names only if every flow to an address is decided, and counted,
// alike under both. Whatever reads a flow's name must show here. Its type is internal, and no promise.
func (p *Policy) Likeness(n Name) outline.Likeness {
	var marks []byte
	for _, s := range p.secrets {
		marks = appendBool(marks, s.domains.contains(n))
	}
	marks = appendBool(marks, p.learning.limited.contains(n))
	mark := func(_ outline.Pattern, listed []*rule) {
		for _, r := range listed {
			if !r.exceptDomains.contains(n) {
				marks = binary.AppendUvarint(marks, uint64(r.rank)+1)
			}
		}
	}
	p.names.covering(n, mark)
	marks = append(marks, 0)
	p.taints.names.covering(n, mark) // which a tool's own policy may not have among its rules
	return outline.Likeness(marks)
}

func appendBool(marks []byte, b bool) []byte {
	if b {
		return append(marks, 1)
	}
	return append(marks, 0)
}

// DomainsFor gives the domains, less those in its file, of some rule that would admit the flow, or ask about it, if one of
// them led to its address. It is nil if there is no such rule. Their type is internal, and no promise.
func (p *Policy) DomainsFor(f Flow) []outline.Pattern {
	f.Unpinned = false
	m := p.begin(f, false)
	if p.scope.limits(m.Address) {
		return nil
	}
	for i, r := range p.rules {
		if r.verdict.grants() && m.applies(r) && p.drafts[i].domains != nil && m.obstacle(r) == "" {
			return p.drafts[i].domains
		}
	}
	return nil
}

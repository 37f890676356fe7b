package judge

import (
	"cmp"
	"strings"

	"postern/internal/lang/outline"
	"postern/rules"
)

// taint adds what a plan that passes gives its session.
func (j Judge) taint(p *Plan) {
	j.givers(p, func(_ string, gives outline.Taints) { p.Taints = p.Taints.With(gives) })
}

// Giver names the rule by which a plan gives a taint. It need not be the one that admits it.
func (j Judge) Giver(p *Plan, taint string) (rule string) {
	j.givers(p, func(name string, gives outline.Taints) {
		if gives.Has(taint) && (rule == "" || name == p.Rule) {
			rule = name
		}
	})
	return cmp.Or(rule, p.Rule)
}

// givers counts every name that is pinned to the address, since one server answers for them all,
// and every method that the request could be taken for, and all that its body asks.
func (j Judge) givers(p *Plan, visit func(string, outline.Taints)) {
	q := &p.Question
	if j.Policy.Taints() == "" || q.Way != Direct && q.Way != Proxied && q.Way != HostPort {
		return
	}
	methods, actions := []string{""}, []outline.Action{""}
	if r := q.Request; r != nil && p.Method != "" {
		methods = append(methods, r.Overrides...)
		if p.Reads != 0 && r.Body != nil {
			actions = r.Body.Actions
		}
	}
	f := p.Flow
	for _, name := range append([]rules.Name{p.Name, q.Name}, j.distinct(q)...) {
		for _, method := range methods {
			for _, f.Action = range actions {
				f.Name, f.Method = name, cmp.Or(strings.ToUpper(method), p.Method)
				j.Policy.Givers(f, p.Inspect, visit)
			}
		}
	}
}

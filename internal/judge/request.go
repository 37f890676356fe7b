package judge

import (
	"cmp"
	"strings"

	"postern/internal/lang/urlpath"
	"postern/internal/reason"
	"postern/rules"
)

// request judges one request of an allowed flow. If a rule is about methods and paths,
// the plan's Path is the form in which it was judged, and must be sent on.
func (j Judge) request(p *Plan) {
	q, r := &p.Question, p.Question.Request
	if q.Opening == TLS { // the certificate, the server and any secret are those of one name
		name := p.Name
		j.stated(p, r.Host, name, true)
		if p.Verdict == rules.Allow && p.Name != name {
			p.refuse(rules.ReasonNameMismatch)
		}
	}
	if p.Verdict == rules.Allow && r.Unsupported {
		p.refuse(reason.Unsupported)
	}
	if p.Verdict != rules.Allow || p.Inspect != rules.InspectAll {
		return
	}
	path, err := urlpath.Normalize(r.Path)
	if err != nil {
		p.refuse(reason.AmbiguousPath)
		return
	}
	p.Path, p.Push = path, r.Push
	for _, method := range r.Overrides {
		p.Method = cmp.Or(strings.ToUpper(method), r.Method)
		p.Decision = j.decide(q, p.Flow)
		if p.Verdict != rules.Allow {
			return
		}
	}
	p.Method = r.Method
	p.Decision = j.decide(q, p.Flow)
}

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
	for i := 0; i <= len(r.Overrides); i++ {
		p.Method = r.Method
		if i < len(r.Overrides) {
			p.Method = cmp.Or(strings.ToUpper(r.Overrides[i]), r.Method)
		}
		j.exchange(p)
		if p.Verdict != rules.Allow || p.Carry == ReadBody {
			return
		}
	}
}

// exchange judges a request under one method: its path, its credentials, and each thing that its body asks for.
func (j Judge) exchange(p *Plan) {
	q, body := &p.Question, p.Question.Request.Body
	p.Action = ""
	p.Decision = j.decide(q, p.Flow)
	for _, c := range q.Request.Credentials {
		if refusal, refused := j.Policy.DecideCredential(p.Flow, c); refused && p.Passes() {
			p.Decision = refusal
		}
	}
	switch {
	case p.Verdict != rules.Allow || p.Reads == 0:
	case body == nil || body.Payload != 0 && body.Payload != p.Reads:
		p.Carry = ReadBody
	case body.Unreadable != "":
		p.Decision = rules.Decision{Rule: p.Rule, Reason: reason.UnreadableBody, Cause: body.Unreadable}
	default:
		reads := p.Reads
		for _, p.Action = range body.Actions {
			p.Decision = j.decide(q, p.Flow)
			if p.Verdict != rules.Allow {
				return
			}
		}
		p.Reads = reads
	}
}

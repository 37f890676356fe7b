package toolguard

import (
	"postern/internal/signature"
	"postern/rules"
)

// Decide says whether the refusal also ends the session, under the tool's own policy.
func (r *Refusal) Decide(policy *rules.Policy) rules.Decision {
	d := policy.DecideRefusedCall(r.Reason)
	switch s := r.Signature; {
	case s == nil, d.Verdict == rules.Kill && !d.DryRun:
	case s.Action == signature.Kill:
		d.Verdict, d.Rule, d.DryRun = rules.Kill, "signature."+s.Name, policy.Rehearses()
	case d.Verdict != rules.Kill:
		d.Rule = "signature." + s.Name
	}
	return d
}

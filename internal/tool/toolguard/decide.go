package toolguard

import (
	"net/netip"

	"postern/internal/lang/signature"
	"postern/rules"
)

// Decide says whether the refusal also ends the session, under the tool's own policy.
func (r *Refusal) Decide(policy *rules.Policy) rules.Decision {
	d := policy.DecideRefusedCall(r.Reason)
	if s := r.Signature; s != nil && (d.Verdict != rules.Kill || d.DryRun && s.Action == signature.Kill) {
		return policy.DecideSignature(s.Name, s.Action == signature.Kill, netip.Addr{})
	}
	return d
}

package supervisor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"postern/internal/judge"
	"postern/internal/reason"
	"postern/internal/review/explain"
	"postern/rules"
)

// newcomer is a client that has sent nothing yet.
type newcomer struct{ judge.Judge }

func (n newcomer) Foresee(v judge.Visit) []judge.Plan { return n.Follow(v) }

func (newcomer) Pinned(rules.Name) []netip.Addr { return nil }

// Explain answers for a client as it is now. The question's source may name it in any way that ctl takes.
func (s *Supervisor) Explain(q explain.Question) (explain.Answer, error) {
	m, isPresent := s.present(q.Source)
	if s.config.Clients == nil {
		m, isPresent = Member{Session: s.Session}, true
	}
	if !isPresent {
		return s.explainToNewcomer(q)
	}
	source := sourceFor(q, m.Addresses)
	q.Source = ""
	if source.IsValid() {
		q.Source = source.String()
	}
	k := explain.For(m.Session.Policy())
	k.Live, k.Monitored = m.Session, m.Session.Monitored(source)
	a, err := k.Explain(q)
	a.Session = m.Session.ID()
	switch rules.Reason(a.Reason) {
	case rules.ReasonTainted:
		a.Why += ": " + m.Session.Cause()
	case reason.Killed:
		a.Note, a.Inspected = "", nil
		if s.config.Clients != nil {
			a.Why, a.Remedy = "the client is quarantined, so nothing of it passes", "release it, and ask again"
		}
	}
	return a, err
}

func (s *Supervisor) explainToNewcomer(q explain.Question) (explain.Answer, error) {
	policy := s.Session.Policy()
	c, isDeclared := s.declared(q.Source)
	if isDeclared {
		policy = policy.For(c)
	}
	switch source := sourceFor(q, c.Addresses); {
	case source.IsValid():
		q.Source = source.String()
	case isDeclared || q.Source == "":
		q.Source = ""
	default:
		return explain.Answer{}, fmt.Errorf("there is no client %q: give a name, an address or a hardware address from Sessions, or leave it empty", q.Source)
	}
	k := explain.For(policy)
	k.Live, k.Monitored = newcomer{k.Judge}, s.Status().Monitor
	return k.Explain(q)
}

// sourceFor is the address that a question gives, or else the client's own in the target's family.
func sourceFor(q explain.Question, addresses []netip.Addr) netip.Addr {
	if _, a, _ := rules.ParseHost(q.Source); a.IsValid() && (addresses == nil || slices.Contains(addresses, a)) {
		return a
	}
	f, _ := rules.ParseTarget(q.Target)
	six := f.Address.Is6() || strings.Contains(q.ResolvesTo, ":")
	if i := slices.IndexFunc(addresses, func(a netip.Addr) bool { return a.Is6() == six && !a.IsLinkLocalUnicast() }); i >= 0 {
		return addresses[i]
	}
	return append(slices.Clip(addresses), netip.Addr{})[0]
}

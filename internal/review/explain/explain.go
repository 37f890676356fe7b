// Package explain answers what a policy would do with a target. It must never
// judge by itself, nor send a packet: it puts the data path's questions to the policy.
package explain

import (
	"fmt"
	"net/netip"
	"strings"

	"postern/internal/audit"
	"postern/internal/net/address"
	"postern/internal/plain"
	"postern/internal/session"
	"postern/internal/wording"
	"postern/rules"
)

// maxShown bounds each list of rules in the text.
const maxShown = 20

// Question is a target and what is supposed about it, as the user wrote them.
type Question struct{ Target, Source, ResolvesTo string }

// Answer uses the audit log's names for what they share.
type Answer struct {
	Target   string     `json:"target"`
	Verdict  string     `json:"verdict"`
	Rule     string     `json:"rule,omitempty"`
	Reason   string     `json:"reason"`
	DryRun   bool       `json:"dry_run,omitempty"`
	Position string     `json:"position,omitempty"`
	Address  netip.Addr `json:"address,omitzero"`
	Why      string     `json:"why"`
	Remedy   string     `json:"remedy,omitempty"`
	Note     string     `json:"note,omitempty"`
	// Method and Path are the request as it is judged.
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	// Inspected is set for a TCP flow that a rule admits or holds, or whose request one refuses.
	Inspected *bool    `json:"inspected,omitempty"`
	Secrets   []string `json:"secrets,omitempty"`
	// Matches has the strongest first.
	Matches    []Rule `json:"matches,omitempty"`
	NearMisses []Rule `json:"near_misses,omitempty"`
}

// Ask answers a question.
func Ask(policy *rules.Policy, q Question) (Answer, error) {
	f, err := rules.ParseTarget(q.Target)
	if err != nil {
		return Answer{}, err
	}
	if f.Source, err = parseAddress("--source", q.Source); err != nil {
		return Answer{}, err
	}
	supposed, err := parseAddress("--resolves-to", q.ResolvesTo)
	switch {
	case err != nil:
		return Answer{}, err
	case supposed.IsValid() && !f.Name.IsValid():
		return Answer{}, fmt.Errorf("--resolves-to is for a name, and %q is an address: leave it out", q.Target)
	}
	f = Resolve(policy, f, supposed)
	f.Own = new(address.Own).Contains(f.Address)

	e, note := Judge(policy, f)
	a := Answer{
		Target: q.Target, Verdict: e.Verdict.String(), Rule: e.Rule, Reason: string(e.Reason), DryRun: e.DryRun,
		Position: policy.Position(e.Rule), Address: f.Address, Why: wording.Why(e.Decision), Note: note,
		Remedy: wording.Remedy(wording.Single(e), policy),
	}
	if f.Protocol != 0 && (f.Address.IsLoopback() && !f.Name.IsValid() || f.Name.String() == "localhost") {
		a.Note = "this holds for the explicit proxy; under run, the loopback is the command's own, and --host-port joins it to the host's"
	}
	if e.Reason == rules.ReasonZone {
		a.Position = ""
	}
	a.Method, a.Path = f.Method, f.Path
	a.Matches, a.NearMisses = weigh(policy, e)
	a.inspection(policy, f)
	a.Note = strings.TrimPrefix(strings.Join(append([]string{a.Note}, otherWays(policy, connection(f), e.Decision)...), "; "), "; ")
	return a, nil
}

// inspection says whether postern opens the flow's TLS, and which secrets it would put in.
func (a *Answer) inspection(policy *rules.Policy, f rules.Flow) {
	d := policy.Decide(connection(f))
	if f.Protocol != rules.TCP || !passes(d) || f.Name.IsValid() && !passes(policy.DecideLookup(f)) {
		return
	}
	a.Inspected = new(d.Inspect != rules.InspectNone)
	for _, secret := range policy.Secrets() {
		if secret.Serves(f) && passes(policy.Decide(f)) {
			a.Secrets = append(a.Secrets, secret.Name)
		}
	}
	if d.Inspect == rules.InspectAll && f.Method == "" {
		a.Note = `this admits only the connection; each request is judged too: ask again with "GET https://host/path"`
	}
}

func passes(d rules.Decision) bool { return d.Verdict == rules.Allow || d.Verdict == rules.Ask }

// connection is the flow before it has made a request.
func connection(f rules.Flow) rules.Flow {
	f.Method, f.Path, f.Push = "", "", false
	return f
}

func parseAddress(flag, text string) (netip.Addr, error) {
	_, a, _ := rules.ParseHost(text)
	if text != "" && !a.IsValid() {
		return a, fmt.Errorf("%s %q is not an address: write one such as 10.0.0.5", flag, text)
	}
	return a, nil
}

// Resolve gives a flow to a name the supposed address, or else the one in its zone's records.
func Resolve(policy *rules.Policy, f rules.Flow, supposed netip.Addr) rules.Flow {
	switch zone := policy.Zone(f.Name); {
	case !f.Name.IsValid():
	case supposed.IsValid():
		f.Address = supposed
	case zone != nil && zone.Records[f.Name] != nil:
		f.Address = zone.Records[f.Name][0]
	}
	return f
}

// Judge takes the steps that a client would: the lookup, its answer, the flow, the request.
func Judge(policy *rules.Policy, request rules.Flow) (e session.Event, note string) {
	f := connection(request)
	lookup := session.Event{Kind: audit.DNS, Flow: f, Decision: policy.DecideLookup(f)}
	if f.Protocol == 0 {
		return lookup, ""
	}
	unresolved := f
	unresolved.Address = netip.Addr{}
	switch name := policy.DecideLookup(unresolved); {
	case !f.Name.IsValid():
	case !passes(name):
		f = unresolved
		if policy.Decide(f) != name {
			note = "a client that looks the name up first gets no further than that: " + brief(name)
		}
	case !passes(lookup.Decision):
		return lookup, "the lookup's answer is withheld, so no flow follows"
	case !f.Address.IsValid():
		note = "where the name leads can change this: ask again with --resolves-to ADDRESS"
	}
	d := policy.Decide(f)
	if passes(d) && request.Method != "" {
		f, d = request, policy.Decide(request)
	}
	return session.Event{Kind: audit.Flow, Flow: f, Decision: d}, note
}

// String gives the answer as text. Its first word is the verdict.
func (a Answer) String() string {
	text := a.Verdict + " " + plain.Text(a.Target) + "\n"
	line := func(label, value string) {
		if value != "" {
			text += fmt.Sprintf("  %-9s %s\n", label+":", value)
		}
	}
	line("reason", a.Reason+": "+a.Why)
	if a.Position != "" {
		a.Rule += " at " + a.Position
	}
	line("rule", a.Rule)
	if a.DryRun {
		line("dry run", "refused and recorded, but nothing is ended")
	}
	switch {
	case a.Inspected == nil:
	case *a.Inspected:
		line("tls", "inspected: the client must trust postern's CA")
	default:
		line("tls", "not inspected")
	}
	line("secrets", strings.Join(a.Secrets, ", "))
	list := func(label string, rules []Rule) {
		for _, r := range rules[:min(len(rules), maxShown)] {
			line(label, r.String())
		}
		if len(rules) > maxShown {
			line(label, fmt.Sprintf("and %d more, which --json lists", len(rules)-maxShown))
		}
	}
	list("match", a.Matches)
	list("near", a.NearMisses)
	line("to allow", a.Remedy)
	line("note", a.Note)
	return text
}

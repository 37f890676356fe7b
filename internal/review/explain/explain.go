// Package explain answers what a policy would do with a target. It must never
// judge by itself, nor send a packet: it has the judge follow an imagined client.
package explain

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"postern/internal/judge"
	"postern/internal/lang/outline"
	"postern/internal/net/address"
	"postern/internal/plain"
	"postern/internal/reason"
	"postern/rules"
)

// maxShown bounds each list of rules in the text.
const maxShown = 20

// Question is a target and what is supposed about it, as the user wrote them.
type Question struct {
	Target, Source, ResolvesTo, Client, At string
	// Tainted holds names with commas between them.
	Tainted string `json:",omitempty"`
}

// Asker is a policy as it holds for one client at one time, and what else is known of that client.
type Asker struct {
	judge.Judge
	Monitored bool
	// Live, if set, is the client's session. Its operator has a form and a policy file, and no flags.
	Live Session
}

// Session is a client as it is now.
type Session interface {
	Foresee(judge.Visit) []judge.Plan
	// Pinned lists the addresses that it was given for a name, the latest first.
	Pinned(rules.Name) []netip.Addr
}

// field names the place for a name's address.
func (k Asker) field() string {
	if k.Live != nil {
		return "“Resolves to”"
	}
	return "--resolves-to"
}

// Suppose gives a policy as it holds for a client and at a time, either of which may be zero. A
// client with no source is taken to use its first address.
func Suppose(policy *rules.Policy, f *rules.Flow, client outline.Client, at time.Time) *rules.Policy {
	if client.Name != "" {
		policy = policy.For(client)
	}
	if !f.Source.IsValid() && client.Addresses != nil {
		f.Source = client.Addresses[0]
	}
	if !at.IsZero() {
		policy = policy.At(at)
	}
	return policy
}

func (q Question) suppose(policy *rules.Policy, f *rules.Flow) (_ *rules.Policy, err error) {
	client, at := policy.Client(strings.TrimSpace(q.Client)), time.Time{}
	if q.Client != "" && client.Name == "" {
		return nil, fmt.Errorf("--client %q is not in the policy: name one of its client blocks, and not a group", q.Client)
	}
	if q.At != "" {
		if at, err = outline.ParseTime(q.At); err != nil {
			return nil, fmt.Errorf("--at: %w", err)
		}
	}
	if q.Tainted != "" {
		taints, err := policy.FindTaints(strings.Split(q.Tainted, ","))
		if err != nil {
			return nil, fmt.Errorf("--tainted: %w", err)
		}
		policy = policy.Tainted(taints)
	}
	return Suppose(policy, f, client, at), nil
}

// Answer uses the audit log's names for what they share.
type Answer struct {
	Target string `json:"target"`
	// Session is whom the answer is for, if it is for one that runs.
	Session  string     `json:"session,omitempty"`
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
	// Taints holds those that the session would get.
	Taints []string `json:"taints,omitempty"`
	// Matches has the strongest first.
	Matches    []Rule `json:"matches,omitempty"`
	NearMisses []Rule `json:"near_misses,omitempty"`
}

// Explain answers a question.
func (k Asker) Explain(q Question) (Answer, error) {
	f, err := rules.ParseTarget(q.Target)
	if err != nil {
		return Answer{}, err
	}
	if f.Source, err = parseAddress("--source", q.Source); err != nil {
		return Answer{}, err
	}
	if k.Policy, err = q.suppose(k.Policy, &f); err != nil {
		return Answer{}, err
	}
	policy := k.Policy
	k.Monitored = k.Monitored || policy.Speaker(f.Source).Monitor
	supposed, err := parseAddress(k.field(), q.ResolvesTo)
	switch {
	case err != nil:
		return Answer{}, err
	case supposed.IsValid() && !f.Name.IsValid():
		return Answer{}, fmt.Errorf("%s is for a name, and %q is an address: leave it out", k.field(), q.Target)
	case !supposed.IsValid() && k.Live != nil:
		supposed = append(k.Live.Pinned(f.Name), supposed)[0]
	}
	f = Resolve(policy, f, supposed)
	f.Own = new(address.Own).Contains(f.Address)

	e := k.Outcome(f)
	a := Answer{
		Target: q.Target, Verdict: e.Verdict.String(), Rule: e.Rule, Reason: string(e.Reason), DryRun: e.DryRun,
		Position: policy.Position(e.Rule), Address: f.Address, Why: reason.Sentence(e.Reason), Method: f.Method, Path: f.Path,
		Remedy: reason.Fix(reason.Attempt{Flow: whole(f, e), Decision: e.Decision, NoFlags: k.Live != nil && policy.Parts().All != nil}, policy), Taints: e.Taints.List(),
	}
	if e.Reason == rules.ReasonZone {
		a.Position = ""
	}
	a.Matches, a.NearMisses = weigh(policy, Reached(f, e), e.Decision)

	connection := f
	connection.Method, connection.Path, connection.Push, connection.Action = "", "", false, ""
	opened := k.Outcome(connection)
	if f.Protocol == rules.TCP && opened.Passes() {
		a.Inspected = new(opened.Inspect != rules.InspectNone)
	}
	for _, secret := range policy.Secrets() {
		if opened.Inspect != rules.InspectNone && e.Passes() && policy.Gives(secret, f) {
			a.Secrets = append(a.Secrets, secret.Name)
		}
	}
	a.Note = strings.Join(k.notes(f, e), "; ")
	return a, nil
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

// Outcome gives the outcome for a client that looks the name up and then connects. If it
// cannot look it up, only the explicit proxy would learn the port, so that decides.
func (k Asker) Outcome(f rules.Flow) judge.Plan {
	steps := k.follow(f, judge.Direct)
	if first := steps[0]; f.Protocol != 0 && first.Question.Way == judge.Lookup && !first.Passes() {
		steps = k.follow(f, judge.Proxied)
	}
	return judge.Outcome(steps)
}

// follow supposes that the client states its name, as TLS and HTTP do.
func (k Asker) follow(f rules.Flow, way judge.Way) []judge.Plan {
	v := judge.Visit{Flow: f, Way: way, Opening: judge.TLS, Monitored: k.Monitored}
	if f.Method != "" {
		v.Opening = judge.HTTP
	}
	if k.Live != nil {
		return k.Live.Foresee(v)
	}
	return k.Follow(v)
}

// whole is the flow that advice must let through: all of the target, and not only the step that was refused.
func whole(f rules.Flow, outcome judge.Plan) rules.Flow {
	if outcome.Path != "" {
		return outcome.Flow
	}
	return f
}

// Reached is as much of a target as had been put to the rules when it came to its outcome.
func Reached(f rules.Flow, outcome judge.Plan) rules.Flow {
	if outcome.Passes() {
		return f
	}
	return outcome.Flow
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
	line("taints", strings.Join(a.Taints, ", "))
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
	line("to allow", strings.ReplaceAll(a.Remedy, "\n", "\n    "))
	line("note", a.Note)
	return text
}

// For asks a policy about a client of which nothing more is known.
func For(policy *rules.Policy) Asker { return Asker{Judge: judge.Judge{Policy: policy}} }

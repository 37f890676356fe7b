// Package learn proposes the rules that would cover a set of decisions. It must
// never propose a wildcard, a port that was not used without saying so, or what
// a deny rule or a kill stopped.
package learn

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/net/address"
	"postern/internal/reason"
	"postern/rules"
)

const (
	// maxAttempts holds three scans of every port, and maxRefusals what anyone would read.
	maxAttempts = 200_000
	maxRefusals = 200
	// maxHosts keeps the result within the size that a policy may have.
	maxHosts = 10_000
)

// host is a name or, without one, an address.
type host struct {
	name    rules.Name
	address netip.Addr
}

func (h host) String() string {
	if h.name.IsValid() {
		return h.name.String()
	}
	return h.address.String()
}

// attempt is something that a client did. A lookup has no protocol.
type attempt struct {
	host
	sender
	protocol rules.Protocol
	port     uint16
	// method and path are set only for a request that a rule's limits refused.
	method, path string
}

func (a attempt) flow() rules.Flow {
	return rules.Flow{Source: a.source, Name: a.name, Address: a.address, Protocol: a.protocol, Port: a.port, Method: a.method, Path: a.path}
}

func (a attempt) putTo(policy *rules.Policy) judge.Plan {
	f := a.flow()
	policy, f.Source = a.view(policy)
	return judge.Judge{Policy: policy}.Ask(judge.About(f))
}

// destination is what a stop applies to, whoever asked and wherever the name led.
func (a attempt) destination() attempt {
	a.sender = sender{}
	if a.name.IsValid() {
		a.address = netip.Addr{}
	}
	return a
}

// target spells the attempt as tests and policy explain take it.
func (a attempt) target() string {
	host := a.String()
	if a.protocol == 0 {
		return "dns://" + host
	}
	if a.protocol == rules.TCP || a.protocol == rules.UDP {
		if strings.Contains(host, ":") {
			host = "[" + host + "]"
		}
		host = fmt.Sprintf("%s:%d", host, a.port)
	}
	switch {
	case a.method != "" && a.port == 80:
		return a.method + " http://" + host + a.path
	case a.method != "":
		return a.method + " https://" + host + a.path
	case a.protocol == rules.TCP:
		return host
	}
	return a.protocol.String() + "://" + host
}

// Learner gathers decisions. It is not safe for concurrent use.
type Learner struct {
	base *rules.Policy
	// wanted says of each attempt whether it was ever allowed.
	wanted  map[attempt]bool
	hosts   map[host]bool
	stopped map[attempt]bool
	refused map[string]bool
	// dialed holds web flows that were recorded before they could state a name,
	// connected those that got through, and named the places where one was then stated.
	dialed, connected, named map[attempt]bool
	// limited holds the domains, as rules spell them, that have limits on their requests.
	limited map[string]bool
	// machines holds those that have been given a name here, and entrances the ports of each way in.
	machines  map[string]net.HardwareAddr
	entrances map[entrance][]uint16
	// missed counts the decisions that did not fit, or that a log only counted.
	missed int
}

// New starts on additions to a policy, which may be empty.
func New(base *rules.Policy) *Learner {
	return &Learner{
		base: base, wanted: map[attempt]bool{}, hosts: map[host]bool{}, stopped: map[attempt]bool{}, refused: map[string]bool{},
		dialed: map[attempt]bool{}, connected: map[attempt]bool{}, named: map[attempt]bool{}, limited: limitedDomains(base),
		machines: map[string]net.HardwareAddr{}, entrances: map[entrance][]uint16{},
	}
}

// Read observes every record of an audit log. It passes over unfinished ones, and says so.
func (l *Learner) Read(path string, notify func(string)) error {
	for record, err := range audit.Records(path) {
		switch {
		case errors.As(err, new(*audit.TornError)):
			notify(err.Error())
		case err != nil:
			return err
		default:
			l.Observe(record.Entry)
		}
	}
	return nil
}

// Observe takes one decision into account.
func (l *Learner) Observe(e audit.Entry) {
	why := rules.Reason(e.Reason)
	switch why {
	case reason.Closed:
		if a, _ := l.attemptOf(e.Decision); l.dialed[a] {
			l.connected[a] = true
		}
		return
	case rules.ReasonHostPort, reason.Publish, reason.Stray, rules.ReasonLocal, rules.ReasonLinkLocal, rules.ReasonServiceLookup:
		return
	}
	if e.Rule == judge.MonitoredInbound {
		l.wantEntrance(e.Decision)
	}
	if e.Inbound || e.Kind != audit.DNS && e.Kind != audit.Flow && e.Kind != audit.HTTP {
		return
	}
	a, ok := l.attemptOf(e.Decision)
	allowed := e.Verdict == rules.Allow.String()
	if ok && e.Rule == rules.LearnedByAddress && e.Name == "" && e.Kind == audit.Flow && judge.StatesName(a.flow()) {
		l.mark(l.dialed, a)
		return
	}
	if ok && e.Name != "" && judge.StatesName(a.flow()) {
		l.mark(l.named, attempt{host: host{address: e.Address}, sender: a.sender, protocol: a.protocol, port: a.port})
	}
	switch {
	case !ok && e.Name == "" && !e.Address.IsValid():
		if why == rules.ReasonNoRule {
			l.missed += max(1, e.Count)
		}
	case !ok:
		l.refuse(fmt.Sprintf("%.260q", cmp.Or(e.Name, e.Address.String())), "no rule can name it")
	case e.Verdict == rules.Kill.String(), why == rules.ReasonDenyRule, why == reason.Killed:
		// One withheld answer says nothing against the name's others.
		if e.Kind != audit.DNS || !e.Address.IsValid() || e.Verdict == rules.Kill.String() {
			l.mark(l.stopped, a.destination())
		}
		l.refuse(a.target(), "stopped by "+cmp.Or(e.Rule, "a kill"))
	case why == rules.ReasonRequestNotAllowed:
		l.wantRequest(a)
	case allowed:
		l.want(a, true)
	case why != rules.ReasonNoRule && why != reason.NameRequired:
		l.refuse(a.described(), e.Reason)
	case e.Tool != "":
		l.refuse(a.target(), "outside the rules of tool "+e.Tool)
	case a.address.IsValid() && !address.Classify(a.address, false).Public:
		l.refuse(a.described(), "the address is not public")
	default:
		l.want(a, false)
	}
}

func (a attempt) described() string {
	if a.name.IsValid() && a.address.IsValid() {
		return a.target() + " at " + a.address.String()
	}
	return a.target()
}

// attemptOf reports false for what no rule could be about.
func (l *Learner) attemptOf(d audit.Decision) (a attempt, ok bool) {
	a = attempt{host: host{address: address.Canonical(d.Address)}, port: d.Port}
	if !d.Inbound {
		a.sender = l.senderOf(d)
	}
	if d.Name != "" && d.Rule != rules.LearnedByAddress && d.Rule != judge.MonitoredAddress && d.Reason != string(reason.NameRequired) {
		var err error
		if a.name, err = rules.ParseName(d.Name); err != nil {
			return a, false
		}
	}
	if d.Kind == audit.DNS {
		a.port = 0
		return a, a.name.IsValid()
	}
	a.protocol = map[string]rules.Protocol{"tcp": rules.TCP, "udp": rules.UDP, "icmp": rules.ICMP}[d.Protocol]
	if a.protocol == rules.ICMP {
		a.port = 0
	}
	if d.Reason == string(rules.ReasonRequestNotAllowed) {
		a.method, a.path = d.Method, d.Path
	}
	return a, (a.name.IsValid() || a.address.IsValid()) && a.protocol != 0 && (a.port != 0 || a.protocol == rules.ICMP)
}

func (l *Learner) want(a attempt, allowed bool) {
	switch d := a.putTo(l.base); {
	case d.Verdict == rules.Allow:
		return
	case d.Forbids():
		l.refuse(a.target(), "stopped by "+d.Rule)
		return
	case d.Reason == rules.ReasonOutsideResolvesTo, d.Reason == rules.ReasonExpired:
		l.refuse(a.described(), string(d.Reason))
		return
	}
	if a.name.IsValid() && (a.protocol == 0 || a.address.IsValid() && address.Classify(a.address, false).Public) {
		a.address = netip.Addr{}
	}
	before, known := l.wanted[a]
	if !known && (len(l.wanted) == maxAttempts || len(l.hosts) == maxHosts && !l.hosts[a.host]) {
		l.missed++
		return
	}
	l.wanted[a], l.hosts[a.host] = before || allowed, true
}

func (l *Learner) mark(set map[attempt]bool, a attempt) {
	if len(set) < maxAttempts || set[a] {
		set[a] = true
	} else {
		l.missed++
	}
}

func (l *Learner) refuse(what, why string) {
	if len(l.refused) <= maxRefusals {
		l.refused[what+": "+why] = true
	}
}

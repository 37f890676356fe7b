package rules

import (
	"cmp"
	"slices"
	"strconv"

	"postern/internal/lang/outline"
	"postern/rules/internal/syntax"
)

// HostPort is a port of the host's loopback that appears on a wrapped command's.
type HostPort struct {
	Port uint16
	// Limited says that only some HTTP requests may use it.
	Limited bool
}

type hostPort struct {
	name     string
	port     uint16
	requests []request
	tainting outline.Tainting
}

// DecideHostPort judges a flow to f.Port of the host's loopback or, if f has a method, one request on it.
func (p *Policy) DecideHostPort(f Flow) Decision {
	refusal := Decision{Reason: ReasonNoRule}
	for _, h := range p.hostPorts {
		switch {
		case h.port != f.Port:
		case h.tainting.Unless.Meets(p.facts.taints):
			if refusal.Reason != ReasonTainted && (h.requests == nil || f.Method == "" || anyMatches(h.requests, f.Method, f.Path, "")) {
				refusal = Decision{Rule: h.name, Reason: ReasonTainted}
			}
		case h.requests == nil:
			return Decision{Verdict: Allow, Rule: h.name, Reason: ReasonHostPort}
		case f.Method == "" || anyMatches(h.requests, f.Method, f.Path, ""):
			return Decision{Verdict: Allow, Rule: h.name, Reason: ReasonHostPort, Inspect: InspectAll}
		case refusal.Rule == "":
			refusal = Decision{Rule: h.name, Reason: ReasonRequestNotAllowed}
		}
	}
	if refusal.Reason == ReasonTainted {
		return refusal
	}
	return p.trip(refusal, onUnexpectedEgress, f.Source)
}

func (d *decoder) hostPort(b block) {
	var h hostPort
	if ports, err := parsePorts(b.label); err == nil && ports.Low == ports.High {
		h.port = ports.Low
	}
	d.attributes(b, d.tainting(&h.tainting, d.requestAttributes(&h.requests, attributes{
		"port": func(v syntax.Value) { h.port = uint16(d.count(v, 1, 65535)) },
	})))
	if h.port == 0 && !b.has("port") {
		d.Report(b.DefRange(), "this block has no port", "add one, such as port = 11434")
	}
	h.name = "host_port." + cmp.Or(b.label, strconv.Itoa(int(h.port)))
	d.unique(h.name+" block", b.DefRange(), "give each a label of its own")
	s, open := &d.policy.sandbox, HostPort{h.port, h.requests != nil}
	if slices.Contains(s.HostPorts, HostPort{open.Port, !open.Limited}) {
		d.Report(b.DefRange(), "one block opens this whole port, which makes another's methods and paths pointless", "remove one, or limit both")
	}
	if !slices.Contains(s.HostPorts, open) {
		s.HostPorts = append(s.HostPorts, open)
	}
	d.policy.hostPorts = append(d.policy.hostPorts, h)
	slices.SortFunc(s.HostPorts, func(a, b HostPort) int { return cmp.Compare(a.Port, b.Port) })
	slices.SortFunc(d.policy.hostPorts, func(a, b hostPort) int { return cmp.Compare(a.name, b.name) })
}

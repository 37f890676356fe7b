package judge

import (
	"net/netip"

	"postern/internal/lang/outline"
	"postern/rules"
)

// Way is how a question comes to postern.
type Way uint8

// The ways.
const (
	// Direct flows arrive as packets, and Proxied ones at the explicit proxy.
	Direct Way = iota
	Proxied
	// Lookup asks about a name or, with an address, about one of its answers. Alias asks about a name that an answer points to.
	Lookup
	Alias
	// Inbound flows come from outside into a gateway's segment.
	Inbound
	// HostPort flows go to the host's loopback, and Published ones come from there.
	HostPort
	Published
)

// Opening is what a TCP client's first bytes turned out to be.
type Opening uint8

// The openings.
const (
	Unread Opening = iota
	Opaque
	Malformed
	TLS
	HTTP
)

// Question is all that is known about a lookup, a flow or a request. It grows as the client says
// more, and a live flow keeps it, so that another policy can be asked the very same.
type Question struct {
	Source netip.Addr
	// Name is what the client asked postern for: in a lookup, at the explicit proxy, or by a
	// stand-in address. Address is invalid until that is resolved.
	Name     rules.Name
	Address  netip.Addr
	Port     uint16
	Protocol rules.Protocol
	Way      Way
	// From is the client's end, which decides nothing.
	From Socket

	// Own says that Address is this machine's, ToClient that it is in a gateway's segment,
	// and Quarantined that its client has been killed.
	Own, ToClient, Quarantined bool
	// Monitored says that the client is only being watched, and ToMonitored that the one at Address is.
	Monitored, ToMonitored bool
	// Flagged says that --host-port opened the port.
	Flagged bool
	// Pinned holds the names that the client was told lead to Address, the oldest first.
	Pinned []rules.Name
	// Sample, if set, was made from Pinned.
	Sample *Sample
	// PinsLost says that the client may hold answers that an earlier supervisor, or another gateway, gave it.
	PinsLost bool
	// Suffixes holds the search suffixes that the session's lookups have been forgiven.
	Suffixes []rules.Name

	// Host is the server name in the TLS opening, or the Host of the latest plain request.
	Opening Opening
	Host    Host
	Request *Request
}

// Socket is a port of the client's.
type Socket struct {
	Protocol rules.Protocol
	Port     uint16
}

// Request is one HTTP request, as the client wrote it.
type Request struct {
	Host         Host
	Method, Path string
	// Overrides holds the methods that headers ask the server to take in place of Method.
	Overrides []string
	// Push says that the query names git's push service.
	Push bool
	// Unsupported says that it asks for something other than a path, such as a tunnel.
	Unsupported bool
	// ToProxy says that it has the form in which a client speaks to a proxy.
	ToProxy bool
	// Credentials is filled in only if some secret is exclusive, and Body once it has been read.
	Credentials []outline.Credential
	Body        *Body
}

// Body is what a request's body turned out to be.
type Body struct {
	Payload outline.Payload
	// Actions has at least one, unless Unreadable gives a cause.
	Actions    []outline.Action
	Unreadable string
}

// Host is a destination as a client states it: a name, an address, or text that is neither. The zero Host is none.
type Host struct {
	Name      rules.Name
	Address   netip.Addr
	Malformed string
}

// ParseHost reads a server name or a Host header without its port.
func ParseHost(text string) Host {
	if text == "" {
		return Host{}
	}
	name, a, err := rules.ParseHost(text)
	if err != nil {
		return Host{Malformed: text}
	}
	return Host{Name: name, Address: a}
}

// About is the question that a target or a record stands for. A flow with no protocol is a lookup.
func About(f rules.Flow) Question {
	q := Question{Source: f.Source, Name: f.Name, Address: f.Address, Port: f.Port, Protocol: f.Protocol, Own: f.Own}
	if f.Protocol == 0 {
		q.Way = Lookup
	}
	if f.Unpinned {
		q.Name, q.Opening, q.Host = rules.Name{}, HTTP, Host{Name: f.Name}
	}
	if f.Method != "" {
		q.Opening, q.Request = HTTP, &Request{Method: f.Method, Path: f.Path, Push: f.Push}
		if f.Action != "" {
			q.Request.Body = &Body{Actions: []outline.Action{f.Action}}
		}
	}
	return q
}

func (q *Question) flow(name rules.Name) rules.Flow {
	return rules.Flow{Source: q.Source, Name: name, Address: q.Address, Port: q.Port, Protocol: q.Protocol, Own: q.Own}
}

// StatesName reports whether a flow is of the kind that names its destination at the start.
func StatesName(f rules.Flow) bool { return f.Protocol == rules.TCP && (f.Port == 80 || f.Port == 443) }

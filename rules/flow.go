package rules

import (
	"net/netip"

	"postern/internal/lang/outline"
	"postern/internal/net/packet"
)

// Protocol is an IP protocol number. ICMP stands for ICMPv6 too.
type Protocol uint8

// The protocols that a rule can name.
const (
	ICMP Protocol = 1
	TCP  Protocol = 6
	UDP  Protocol = 17
)

const (
	dnsPort   = 53
	httpPort  = 80
	httpsPort = 443
)

// String gives the protocol's name in a policy, or else its number.
func (p Protocol) String() string { return packet.Protocol(p).String() }

// Flow is the question that a policy answers.
type Flow struct {
	// Source is the gateway's client. It is invalid for a wrapped command.
	Source netip.Addr
	// Name is the name by which the client knows Address, if any.
	Name Name
	// Address is invalid while Name is unresolved. The flow is then judged as if
	// the name led to an address that its rule accepts and no other rule lists.
	Address  netip.Addr
	Port     uint16
	Protocol Protocol
	// Unpinned says that the client stated Name but was never told that it leads
	// to Address. Such a name can get the flow refused, but never admitted.
	Unpinned bool
	// Own says that Address belongs to the machine that postern runs on.
	Own bool
	// Method and Path, normalised, are set to judge one HTTP request of the flow.
	Method, Path string
	// Push says that the request's query names git's push service.
	Push bool
	// Action is one thing that the request's body asks for. Its type is internal, and no promise.
	Action outline.Action
}

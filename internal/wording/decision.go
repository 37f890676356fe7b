// Package wording puts decisions into words, the same ones at every layer. It
// must never show a client's text unescaped.
package wording

import (
	"fmt"

	"postern/internal/session"
	"postern/rules"
)

// Refusal is the line that a refused client is given, in ASCII.
func Refusal(d rules.Decision) string {
	if d.Rule == "" {
		return fmt.Sprintf("refused by postern: %s (reason %s)", Why(d), d.Reason)
	}
	return fmt.Sprintf("refused by postern: %s (rule %+q, reason %s)", Why(d), d.Rule, d.Reason)
}

// Why explains a decision's reason.
func Why(d rules.Decision) string {
	return map[rules.Reason]string{
		rules.ReasonAllowRule:           "an allow rule matches",
		rules.ReasonAskRule:             "an ask rule holds it for an operator",
		rules.ReasonRequestNotAllowed:   "the rule for this server does not allow that method and path",
		rules.ReasonDenyRule:            "a deny rule matches",
		rules.ReasonKillRule:            "a kill rule matches",
		rules.ReasonZone:                "the name is in a zone",
		rules.ReasonLocal:               "postern answers this itself, and asks no upstream",
		rules.ReasonNoRule:              "no rule allows it",
		rules.ReasonOutOfScope:          "it is outside the scope",
		rules.ReasonPrivateAddress:      "the name leads to an address that is not public",
		rules.ReasonGuardedAddress:      "loopback, link-local and this machine's own addresses need a CIDR inside them",
		rules.ReasonOutsideResolvesTo:   "the name leads outside its rule's resolves_to",
		rules.ReasonNameMismatch:        "the stated name is not the one that led to this address",
		rules.ReasonDNSPort:             "port 53 is answered by postern's resolver",
		rules.ReasonServiceLookup:       "the name is allowed, but not its service records",
		rules.ReasonQUIC:                "QUIC is not allowed, though TCP is",
		rules.ReasonModelServer:         "a tool may never reach the model's server",
		rules.ReasonTokenBudget:         "the model generated more tokens than its budget",
		rules.ReasonLimitExceeded:       "a limit of the policy is used up",
		rules.ReasonTunnelling:          "too much new data was spelled in names under this domain",
		rules.ReasonLearning:            "--learn lets it through",
		rules.ReasonLinkLocal:           "it is link-local or multicast traffic",
		rules.ReasonSignature:           "it matches an exfiltration signature",
		session.ReasonAmbiguousPath:     "servers disagree on what such a path means",
		session.ReasonClientHandshake:   "the client broke off TLS with postern, and may not trust its CA",
		session.ReasonNotInspectable:    "a rule limits the requests here, and this is not HTTP",
		session.ReasonServerCertificate: "the server's certificate is not trusted",
		session.ReasonApproved:          "an operator approved it",
		session.ReasonRejected:          "an operator rejected it",
		session.ReasonAskTimeout:        "no operator answered in time",
		session.ReasonAuditFailed:       "the audit log cannot be written",
		session.ReasonBadReply:          "the server's reply is not HTTP that postern can pass on",
		session.ReasonClosed:            "the session has ended",
		session.ReasonICMPUnavailable:   "this machine does not let postern's user send pings",
		session.ReasonKilled:            "the session was killed",
		session.ReasonLimit:             "the session has too many flows or lookups under way",
		session.ReasonMalformed:         "it is malformed",
		session.ReasonNameRequired:      "on ports 80 and 443 a flow under a domain rule must state its name",
		rules.ReasonInboundRule:         "an inbound block matches",
		rules.ReasonNoInboundRule:       "no inbound block admits it to the segment",
		session.ReasonOperator:          "an operator said so",
		session.ReasonQuarantined:       "the destination is quarantined",
		session.ReasonRevoked:           "the policy no longer allows it",
		session.ReasonUnknownClient:     "this client is not served",
		session.ReasonOverflow:          "packets came faster than they could be judged",
		session.ReasonSpoofed:           "its source address is forged",
		session.ReasonStray:             "the packet belongs to no flow",
		session.ReasonUnsupported:       "postern does not carry this kind of traffic",
	}[d.Reason]
}

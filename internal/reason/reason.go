// Package reason is the one list of reasons for a decision, each with its sentence and
// its fix, so that every layer uses the same words. It must never show a client's text unescaped.
package reason

import (
	"fmt"

	"postern/internal/plain"
	"postern/rules"
)

// The reasons that do not follow from a policy alone. Those that do are in rules.
const (
	AmbiguousPath     rules.Reason = "ambiguous_path"
	Approved          rules.Reason = "approved"
	AskTimeout        rules.Reason = "ask_timeout"
	AuditFailed       rules.Reason = "audit_failed"
	BadArguments      rules.Reason = "bad_arguments"
	BadReply          rules.Reason = "bad_reply"
	BadValue          rules.Reason = "bad_value"
	CallLimit         rules.Reason = "call_limit"
	ClientHandshake   rules.Reason = "client_handshake"
	Closed            rules.Reason = "closed"
	CostLimit         rules.Reason = "cost_limit"
	DeniedFlag        rules.Reason = "denied_flag"
	DeniedValue       rules.Reason = "denied_value"
	Downgraded        rules.Reason = "downgraded"
	ICMPUnavailable   rules.Reason = "icmp_unavailable"
	InternalError     rules.Reason = "internal_error"
	Killed            rules.Reason = "session_killed"
	Limit             rules.Reason = "limit"
	Malformed         rules.Reason = "malformed"
	Monitor           rules.Reason = "monitor"
	NameRequired      rules.Reason = "name_required"
	NotInspectable    rules.Reason = "not_inspectable"
	OffPlan           rules.Reason = "off_plan"
	Operator          rules.Reason = "operator"
	OutputSignature   rules.Reason = "output_signature"
	Overflow          rules.Reason = "overflow"
	PinLost           rules.Reason = "pin_lost"
	Publish           rules.Reason = "publish"
	Quarantined       rules.Reason = "quarantined_destination"
	Rejected          rules.Reason = "rejected"
	Revoked           rules.Reason = "revoked"
	SearchSuffix      rules.Reason = "search_suffix"
	ServerCertificate rules.Reason = "server_certificate"
	Spoofed           rules.Reason = "spoofed_source"
	Stray             rules.Reason = "stray_packet"
	TaintUnshared     rules.Reason = "taint_unshared"
	UnreadableBody    rules.Reason = "unreadable_body"
	ToolCall          rules.Reason = "tool_call"
	Unanswered        rules.Reason = "unanswered"
	UnknownClient     rules.Reason = "unknown_client"
	UnknownTool       rules.Reason = "unknown_tool"
	Unsupported       rules.Reason = "unsupported"
)

type entry struct {
	reason   rules.Reason
	sentence string
	// fix is nil where no flag or change of policy would let the attempt through.
	fix func(Attempt, *rules.Policy) string
}

// list is searched in order, which costs less than building a map at every start.
var list = []entry{
	{rules.ReasonNoRule, "no rule allows it", allowIt},
	{rules.ReasonAllowRule, "an allow rule matches", nil},
	{rules.ReasonAskRule, "an ask rule holds it for an operator", nil},
	{rules.ReasonDenyRule, "a deny rule matches", changeRule},
	{rules.ReasonKillRule, "a kill rule matches", changeRule},
	{rules.ReasonInboundRule, "an inbound block matches", nil},
	{rules.ReasonNoInboundRule, "no inbound block admits it to the segment", nil},
	{rules.ReasonZone, "the name is in a zone", nil},
	{rules.ReasonLocal, "postern answers this itself, and asks no upstream", nil},
	{rules.ReasonHostPort, "a flag or a host_port block opens this port of the host", nil},
	{rules.ReasonLearning, "--learn lets it through", nil},
	{Monitor, "no rule allows it, but its client is only being monitored", nil},
	{rules.ReasonExpired, "the rule that allowed it has expired", extendRule},
	{rules.ReasonTainted, "a taint of the session forbids it", nil},
	{TaintUnshared, "it would taint the session, and that could not be made to hold everywhere", nil},
	{rules.ReasonOutOfScope, "it is outside the scope", widenScope},
	{rules.ReasonPrivateAddress, "the name leads to an address that is not public", allowAnswer},
	{rules.ReasonOutsideResolvesTo, "the name leads outside its rule's resolves_to", allowAnswer},
	{rules.ReasonGuardedAddress, "loopback, link-local and this machine's own addresses need a CIDR inside them", allowAddress},
	{rules.ReasonNameMismatch, "the stated name is not the one that led to this address", stateName},
	{NameRequired, "on ports 80 and 443 a flow under a domain rule must state its name", allowAddress},
	{rules.ReasonDNSPort, "port 53 is answered by postern's resolver", say("set direct_dns = true in an allow rule with that address")},
	{rules.ReasonQUIC, "QUIC is not allowed, though TCP is", allowIt},
	{rules.ReasonLinkLocal, "it is link-local or multicast traffic", nil},
	{rules.ReasonServiceLookup, "the name is allowed, but not its service records", nil},
	{SearchSuffix, "it looks like a name that the policy knows, with a resolver's search suffix", nil},
	{PinLost, "this gateway does not know which name led to the address, so the client must look it up again", nil},
	{Publish, "--publish opens this port of the command", nil},
	{Approved, "an operator approved it", nil},
	{Rejected, "an operator rejected it", nil},
	{AskTimeout, "no operator answered in time", allowIt},
	{Unanswered, "it still waited for an answer when its client ended", allowIt},
	{Closed, "the session has ended", nil},

	{rules.ReasonRequestNotAllowed, "the rule for this server does not allow that method and path", widenRequests},
	{rules.ReasonRefNotAllowed, "the rule for this repository allows pushes only to some branches, and no deletion", addAction},
	{rules.ReasonToolNotAllowed, "the rule for this server does not allow that tool", addAction},
	{UnreadableBody, "a rule must read the request's body, and cannot", nil},
	{rules.ReasonForeignCredential, "it carries a credential other than the placeholder of an exclusive secret", nil},
	{AmbiguousPath, "servers disagree on what such a path means", nil},
	{NotInspectable, "a rule limits the requests here, and this is not HTTP", say("give the rules with methods, paths, git or inspect only the ports that speak HTTP")},
	{ClientHandshake, "the client broke off TLS with postern, and may not trust its CA", nil},
	{ServerCertificate, "the server's certificate is not trusted", say("name the CA that signed it in upstream.ca_file")},
	{rules.ReasonSignature, "it matches an exfiltration signature", turnOffSignature},
	{rules.ReasonLimitExceeded, "a limit of the policy is used up", raiseLimit},
	{rules.ReasonTunnelling, "too much new data was spelled in names under this domain", say("list the names in a rule, or raise max_bytes in dns { tunnelling { ... } }")},

	{ToolCall, "the call may run", nil},
	{Downgraded, "rewrite changed a value", nil},
	{OutputSignature, "the tool's output matches a signature", nil},
	{UnknownTool, "there is no such tool", nil},
	{OffPlan, "the plan does not give the tool to this step", nil},
	{CallLimit, "the tool's max_calls is used up", nil},
	{CostLimit, "limits.cost is used up", nil},
	{BadArguments, "the arguments do not fit the tool", nil},
	{BadValue, "a value does not fit its parameter", nil},
	{DeniedValue, "the policy forbids that value", nil},
	{DeniedFlag, "the policy forbids that flag", nil},
	{rules.ReasonModelServer, "a tool may never reach the model's server", nil},
	{rules.ReasonTokenBudget, "the model generated more tokens than its budget", nil},

	{Malformed, "it is malformed", nil},
	{Unsupported, "postern does not carry this kind of traffic", nil},
	{BadReply, "the server's reply is not HTTP that postern can pass on", allowAddress},
	{Spoofed, "its source address is forged", nil},
	{Stray, "the packet belongs to no flow", nil},
	{ICMPUnavailable, "this machine does not let postern's user send pings", say(PingFix)},
	{Limit, "the session has too many flows or lookups under way", nil},
	{Overflow, "packets came faster than they could be judged", nil},
	{Killed, "the session was killed", nil},
	{AuditFailed, "the audit log cannot be written", nil},
	{InternalError, "postern met a fault of its own, and closed the flow", nil},
	{Quarantined, "the destination is quarantined", nil},
	{UnknownClient, "this client is not served", nil},
	{Revoked, "the policy no longer allows it", nil},
	{Operator, "an operator said so", nil},
}

func find(r rules.Reason) entry {
	for _, e := range list {
		if e.reason == r {
			return e
		}
	}
	return entry{}
}

// Advised lists the reasons that have a fix.
func Advised() (reasons []rules.Reason) {
	for _, e := range list {
		if e.fix != nil {
			reasons = append(reasons, e.reason)
		}
	}
	return reasons
}

// Sentence explains a reason. It is empty for one that this release does not know.
func Sentence(r rules.Reason) string { return find(r).sentence }

// Refusal is the line that a refused client is given, in ASCII.
func Refusal(d rules.Decision) string {
	why := Sentence(d.Reason)
	if d.Cause != "" {
		why += ": " + plain.Text(d.Cause)
	}
	if d.Rule == "" {
		return fmt.Sprintf("refused by postern: %s (reason %s)", why, d.Reason)
	}
	line := fmt.Sprintf("refused by postern: %s (rule %+q, reason %s)", why, d.Rule, d.Reason)
	if name := falseAlarm(d); name != "" && d.Verdict != rules.Kill {
		line += fmt.Sprintf(`; if that is a false alarm, the policy needs a block signature %+q with action = "off"`, name)
	}
	return line
}

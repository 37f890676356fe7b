package session

import (
	"cmp"
	"strconv"

	"postern/internal/audit"
	"postern/internal/plain"
	"postern/rules"
)

// The reasons that come from the data path, not from the policy.
const (
	ReasonAmbiguousPath     rules.Reason = "ambiguous_path"
	ReasonClientHandshake   rules.Reason = "client_handshake"
	ReasonNotInspectable    rules.Reason = "not_inspectable"
	ReasonServerCertificate rules.Reason = "server_certificate"
	ReasonAuditFailed       rules.Reason = "audit_failed"
	ReasonBadReply          rules.Reason = "bad_reply"
	ReasonClosed            rules.Reason = "closed"
	ReasonICMPUnavailable   rules.Reason = "icmp_unavailable"
	ReasonKilled            rules.Reason = "session_killed"
	ReasonLimit             rules.Reason = "limit"
	ReasonMalformed         rules.Reason = "malformed"
	ReasonNameRequired      rules.Reason = "name_required"
	ReasonOperator          rules.Reason = "operator"
	ReasonQuarantined       rules.Reason = "quarantined_destination"
	ReasonRevoked           rules.Reason = "revoked"
	ReasonUnknownClient     rules.Reason = "unknown_client"
	ReasonOverflow          rules.Reason = "overflow"
	ReasonPublish           rules.Reason = "publish"
	ReasonSpoofed           rules.Reason = "spoofed_source"
	ReasonStray             rules.Reason = "stray_packet"
	ReasonUnsupported       rules.Reason = "unsupported"
)

// maxText bounds each piece of a client's text in a record.
const maxText = 512

// Event is a decision and what it was about.
type Event struct {
	Kind audit.Kind
	rules.Flow
	rules.Decision
	// BadName is what the client gave as a name, if that was not one.
	BadName string
	// Type is the record type of a lookup.
	Type string
	// Method and Path are a request's as the log shows them, whether or not the Flow's were judged.
	Method, Path string
	// Tool and Param are those of a tool call, and Detail says more about a decision.
	Tool, Param, Detail string
	// Count is how many packets the event stands for. Zero means one.
	Count int
	// Inbound says that the flow comes from outside the segment, and Forwarded that the kernel carries it.
	Inbound, Forwarded bool

	// policy is the one that made the decision. It is nil if none did.
	policy *rules.Policy
	// attempt is set on a flow that a policy with limits has judged.
	attempt *attempt
}

// Refused returns the event as a refusal for the given reason. A kill stays a kill.
func (e Event) Refused(reason rules.Reason) Event {
	if e.Verdict != rules.Kill {
		e.Decision = rules.Decision{}
	}
	if e.Reason != rules.ReasonKillRule {
		e.Reason = reason
	}
	return e
}

// ShownName is the name as the client gave it, in printable ASCII.
func (e Event) ShownName() string {
	if e.BadName != "" {
		return ascii(e.BadName)
	}
	return e.Name.String()
}

func (s *Session) entry(e Event) audit.Entry {
	d := audit.Decision{
		Session: s.config.ID, Kind: e.Kind, Verdict: e.Verdict.String(), Rule: e.Rule, Reason: string(e.Reason), DryRun: e.DryRun,
		Source: e.Source, Name: e.ShownName(), Type: e.Type, Address: e.Address, Port: e.Port,
		Inbound: e.Inbound, Forwarded: e.Forwarded, Method: ascii(e.Method), Path: ascii(e.Path),
		Tool: ascii(cmp.Or(e.Tool, s.tool)), Param: ascii(e.Param),
	}
	if e.Protocol != 0 {
		d.Protocol = e.Protocol.String()
	}
	return audit.Entry{Decision: d, Count: e.Count, Detail: ascii(e.Detail)}
}

func ascii(text string) string {
	if text == "" {
		return ""
	}
	quoted := strconv.QuoteToASCII(plain.Clip(text, maxText))
	return quoted[1 : len(quoted)-1]
}

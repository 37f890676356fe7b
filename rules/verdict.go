package rules

import "postern/internal/lang/outline"

// Verdict is what happens to a flow or a lookup. The zero Verdict refuses.
type Verdict uint8

// The verdicts.
const (
	Deny Verdict = iota
	Allow
	Kill
	// Ask holds a flow until an operator allows or refuses it.
	Ask
)

// grants reports whether a rule of this kind opens something.
func (v Verdict) grants() bool { return v == Allow || v == Ask }

// String gives the word that policies and the audit log use.
func (v Verdict) String() string {
	switch v {
	case Allow:
		return "allow"
	case Kill:
		return "kill"
	case Ask:
		return "ask"
	default:
		return "deny"
	}
}

// Reason is a stable code for why a verdict was reached.
type Reason string

// The reasons that follow from a policy alone. The data path adds others.
const (
	ReasonAllowRule         Reason = "allow_rule"
	ReasonAskRule           Reason = "ask_rule"
	ReasonHostPort          Reason = "host_port"
	ReasonRequestNotAllowed Reason = "request_not_allowed"
	ReasonSignature         Reason = "signature"
	ReasonDenyRule          Reason = "deny_rule"
	ReasonKillRule          Reason = "kill_rule"
	ReasonInboundRule       Reason = "inbound_rule"
	ReasonNoInboundRule     Reason = "no_inbound_rule"
	ReasonZone              Reason = "zone"
	ReasonLocal             Reason = "local"
	ReasonLearning          Reason = "learning"
	ReasonExpired           Reason = "expired"
	ReasonTainted           Reason = "tainted"
	ReasonRefNotAllowed     Reason = "ref_not_allowed"
	ReasonToolNotAllowed    Reason = "tool_not_allowed"
	ReasonForeignCredential Reason = "foreign_credential"
	ReasonNoRule            Reason = "no_rule"
	ReasonOutOfScope        Reason = "out_of_scope"
	ReasonPrivateAddress    Reason = "private_address"
	ReasonGuardedAddress    Reason = "guarded_address"
	ReasonOutsideResolvesTo Reason = "outside_resolves_to"
	ReasonNameMismatch      Reason = "name_mismatch"
	ReasonDNSPort           Reason = "dns_port"
	ReasonQUIC              Reason = "quic"
	ReasonServiceLookup     Reason = "service_lookup"
	ReasonModelServer       Reason = "model_server"
	ReasonTokenBudget       Reason = "token_budget"
	ReasonLinkLocal         Reason = "link_local"
)

// Decision is a verdict with its grounds.
type Decision struct {
	Verdict Verdict
	// Rule names the rule, zone or kill switch setting behind the verdict. For a
	// near miss, it is the allow rule that failed to admit the address.
	Rule   string
	Reason Reason
	// DryRun says that a Kill is to be refused and recorded, but ends nothing.
	DryRun bool
	// Inspect says how much of a flow that is let through must be read.
	Inspect Inspection
	// Reads says what a request's body must be read as, before the verdict stands, and
	// Taints what the judge found that the flow gives its session. Their types are internal, and no promise.
	Reads outline.Payload
	// ifTainted says that Rule is a deny or kill rule that a taint has brought into force.
	ifTainted bool
	Taints    outline.Taints
	// Cause says more about a refusal, in words for the client.
	Cause string
}

// Forbids reports whether a deny or kill rule matches, which nothing can override.
func (d Decision) Forbids() bool {
	return d.Reason == ReasonDenyRule || d.Reason == ReasonKillRule || d.ifTainted && d.Reason == ReasonTainted
}

// isProvidedFor reports whether some rule admits the flow, or once did.
func (d Decision) isProvidedFor() bool {
	return d.Verdict.grants() || d.Reason == ReasonExpired || d.Reason == ReasonTainted
}

// Inspection is how much of a TCP flow postern must read.
type Inspection uint8

// The degrees of inspection.
const (
	// InspectNone leaves TLS untouched.
	InspectNone Inspection = iota
	// InspectTLS opens TLS, and lets protocols other than that and HTTP pass.
	InspectTLS
	// InspectAll lets nothing pass but HTTP requests, each judged, in TLS or not.
	InspectAll
)

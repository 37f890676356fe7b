package lint

// ID names a kind of finding. Comments and CI systems hold these, so none may change.
type ID string

const (
	invalid          ID = "invalid"
	pointlessLimit   ID = "pointless-limit"
	shadowed         ID = "shadowed"
	redundant        ID = "redundant"
	publicSuffix     ID = "public-suffix"
	sharedHosting    ID = "shared-hosting"
	wideCIDR         ID = "wide-cidr"
	anyName          ID = "any-name"
	directDNS        ID = "direct-dns"
	encryptedDNS     ID = "encrypted-dns"
	undercut         ID = "undercut"
	unusedSecret     ID = "unused-secret"
	exposedSecret    ID = "exposed-secret"
	denyFlagsOnly    ID = "deny-flags-only"
	shellParameter   ID = "shell-parameter"
	expired          ID = "expired"
	monitored        ID = "monitored"
	denySources      ID = "deny-sources"
	unreservedSource ID = "unreserved-source"
	idleLimit        ID = "idle-limit"
	hostPower        ID = "host-power"
	plainAlert       ID = "plain-alert"
	idleAlert        ID = "idle-alert"
	idleTaint        ID = "idle-taint"
	taintedExit      ID = "tainted-exit"
	badIgnore        ID = "bad-ignore"
	unusedIgnore     ID = "unused-ignore"
)

var summaries = map[ID]string{
	invalid:          "The policy does not load",
	pointlessLimit:   "Another allow rule admits what this rule's methods or paths leave out",
	shadowed:         "A stronger rule, or the rule's own except, always wins",
	redundant:        "Removing this changes no verdict",
	publicSuffix:     "A wildcard covers names that anyone can register",
	sharedHosting:    "A wildcard covers every customer of a hosting service",
	wideCIDR:         "A CIDR opens a large part of the internet",
	anyName:          "Every name may be looked up",
	directDNS:        "Lookups go to a resolver without being judged",
	encryptedDNS:     "DNS over TLS, HTTPS or QUIC is within reach",
	undercut:         "An address rule defeats a domain rule",
	unusedSecret:     "No rule allows a secret's domain",
	exposedSecret:    "A secret may go to names that strangers hold",
	denyFlagsOnly:    "A tool has deny_flags without allow_flags",
	shellParameter:   "A parameter is part of a script",
	expired:          "A rule has expired",
	monitored:        "A client is only monitored",
	denySources:      "A deny or kill rule with sources misses a client's other addresses",
	unreservedSource: "Any machine could take an address that has rights",
	idleLimit:        "A limit is never reached",
	hostPower:        "A host port is that of a service which would act for the command",
	plainAlert:       "An alert crosses the network in the clear",
	idleAlert:        "Nothing sets an alert off",
	idleTaint:        "Nothing gives a taint, or nothing depends on it",
	taintedExit:      "A tainted session can still send to the public internet",
	badIgnore:        "A comment that should silence a finding has no reason, or an unknown id",
	unusedIgnore:     "A comment silences nothing",
}

// Level is how much a finding matters, in SARIF's words.
type Level string

// An Error always fails a check, a Warning only a strict one, and a Note none.
// A finding that an earlier release would not have made of the same policy is a Note.
const (
	Error   Level = "error"
	Warning Level = "warning"
	Note    Level = "note"
)

// Level gives the level of every finding with this id.
func (id ID) Level() Level {
	switch id {
	case invalid, pointlessLimit:
		return Error
	case denySources, unreservedSource, idleLimit, hostPower, plainAlert, idleAlert:
		return Note
	}
	return Warning
}

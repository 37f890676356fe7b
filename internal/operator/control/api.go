// Package control lets an operator query and steer a supervisor over a Unix
// socket. It must never answer anyone but root and the supervisor's own user.
package control

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"postern/internal/reason"
	"postern/internal/review/explain"
)

// Supervisor is what the socket steers.
type Supervisor interface {
	Status() Status
	Sessions() []Session
	Flows() []Flow
	// Reload returns how many flows the new policy revoked.
	Reload() (revoked int, err error)
	Kill(id string) error
	Release(id string) error
	Untaint(id string) error
	Pending() []Pending
	// Answer approves or rejects what waits.
	Answer(id string, approve bool) (Pending, error)
	// Always approves it, and remembers a rule for it.
	Always(id string) (Pending, error)
	Approvals() []Pending
	Withdraw(id string) (revoked int, err error)
	Overview() *Overview
	// Explain answers for a client as it is now.
	Explain(explain.Question) (explain.Answer, error)
}

// Status is a supervisor's summary.
type Status struct {
	ID           string    `json:"id"`
	Mode         string    `json:"mode"`
	PID          int       `json:"pid"`
	Started      time.Time `json:"started"`
	Interfaces   []string  `json:"interfaces,omitempty"`
	PolicyFiles  []string  `json:"policy_files"`
	PolicyLoaded time.Time `json:"policy_loaded"`
	PolicyHash   string    `json:"policy_hash"`
	Rules        int       `json:"rules"`
	Sessions     int       `json:"sessions"`
	Quarantined  int       `json:"quarantined"`
	Flows        int       `json:"flows"`
	Pending      int       `json:"pending"`
	Audit        string    `json:"audit"`
	// AuditHead is the hash of the log's last line, which is the record AuditSeq.
	AuditHead string `json:"audit_head"`
	AuditSeq  uint64 `json:"audit_seq"`
	// Problem is why the supervisor is not ready, and ReloadError why the last reload failed.
	Problem     string `json:"problem,omitempty"`
	ReloadError string `json:"reload_error,omitempty"`
	// Monitor says that every client is only watched, and Monitored names those whose blocks say so.
	Monitor   bool     `json:"monitor,omitempty"`
	Monitored []string `json:"monitored,omitempty"`
	// Shared says that there is an etcd, and Degraded why the node may not know what the others do.
	Shared   bool   `json:"shared,omitempty"`
	Degraded string `json:"degraded,omitempty"`
}

// Session is one client, or one wrapped command.
type Session struct {
	ID        string       `json:"id"`
	Name      string       `json:"name,omitempty"`
	Groups    []string     `json:"groups,omitempty"`
	Monitored bool         `json:"monitored,omitempty"`
	MAC       string       `json:"mac,omitempty"`
	Addresses []netip.Addr `json:"addresses"`
	Flows     int          `json:"flows"`
	// State is "active" or "quarantined". Rule, Reason and Why say what killed it.
	State  string `json:"state"`
	Rule   string `json:"rule,omitempty"`
	Reason string `json:"reason,omitempty"`
	Why    string `json:"why,omitempty"`

	Taints []Taint `json:"taints,omitempty"`
}

// Taint says which rule gave a session a taint, and when.
type Taint struct {
	Name string    `json:"name"`
	Rule string    `json:"rule"`
	Time time.Time `json:"time"`
}

// Flow is a live flow.
type Flow struct {
	ID        string     `json:"id"`
	Session   string     `json:"session"`
	Source    netip.Addr `json:"source,omitzero"`
	Name      string     `json:"name,omitempty"`
	Address   netip.Addr `json:"address"`
	Port      uint16     `json:"port,omitempty"`
	Protocol  string     `json:"protocol"`
	Rule      string     `json:"rule"`
	Inbound   bool       `json:"inbound,omitempty"`
	Forwarded bool       `json:"forwarded,omitempty"`
	Opened    time.Time  `json:"opened"`
	BytesOut  int64      `json:"bytes_out"`
	BytesIn   int64      `json:"bytes_in"`
}

// Pending is the flows to one destination that wait for an operator.
type Pending struct {
	ID       string     `json:"id"`
	Session  string     `json:"session"`
	Source   netip.Addr `json:"source,omitzero"`
	Name     string     `json:"name,omitempty"`
	Address  netip.Addr `json:"address,omitzero"`
	Port     uint16     `json:"port,omitempty"`
	Protocol string     `json:"protocol"`
	// Method and Path are set if the question is about one request, and Program if it is known what asks.
	Method  string `json:"method,omitempty"`
	Path    string `json:"path,omitempty"`
	Program string `json:"program,omitempty"`
	// Rule is the ask rule, and AsRule the HCL that would allow this from now on.
	Rule    string    `json:"rule"`
	AsRule  string    `json:"as_rule"`
	Count   int       `json:"count"`
	Since   time.Time `json:"since"`
	Expires time.Time `json:"expires"`
}

// Request says in words what request the question is about, if any.
func (p Pending) Request() string {
	if verb, repository := reason.GitExchange(p.Method, p.Path); verb != "" {
		return "git " + verb + " of " + repository
	}
	return strings.TrimSpace(p.Method + " " + p.Path)
}

// request is all that a connection carries, and Reply its answer.
type request struct {
	Command, ID string
	Question    explain.Question `json:",omitzero"`
}

// Reply has the part that was asked for, or a Refusal.
type Reply struct {
	Status   Status
	Sessions []Session
	Flows    []Flow
	// Pending holds what waits, or what was just answered.
	Pending  []Pending
	Revoked  int
	Overview *Overview      `json:",omitempty"`
	Answer   explain.Answer `json:",omitzero"`
	Refusal  string
}

// DefaultSocket is where serve listens, and ctl calls, unless told otherwise.
func DefaultSocket() string {
	if runtime := os.Getenv("XDG_RUNTIME_DIR"); os.Geteuid() != 0 && filepath.IsAbs(runtime) {
		return filepath.Join(runtime, "postern", "control.sock")
	}
	return "/run/postern/control.sock"
}

// Package audit writes, signs, spools and reads the hash-chained log of decisions.
// It must never lose a decision in silence: a record is written, or counted for a
// later one, or Write fails.
package audit

import (
	"net/netip"
	"time"
)

const (
	formatVersion = 1
	// opening is how every record begins.
	opening = `{"v":1,"seq":`
)

// Kind is what a record is about.
type Kind string

// The kinds of record.
const (
	Session Kind = "session"
	DNS     Kind = "dns"
	Flow    Kind = "flow"
	HTTP    Kind = "http"
	Policy  Kind = "policy"
	Tool    Kind = "tool"
	// Checkpoint signs the records before it. Watchers and observers do not get it.
	Checkpoint Kind = "checkpoint"
)

// Decision is the part of a record that repeats can share.
type Decision struct {
	Session   string     `json:"session"`
	Kind      Kind       `json:"kind"`
	Verdict   string     `json:"verdict,omitempty"`
	Rule      string     `json:"rule,omitempty"`
	Reason    string     `json:"reason,omitempty"`
	DryRun    bool       `json:"dry_run,omitempty"`
	Source    netip.Addr `json:"source,omitzero"`
	Name      string     `json:"name,omitempty"`
	Type      string     `json:"type,omitempty"`
	Address   netip.Addr `json:"address,omitzero"`
	Port      uint16     `json:"port,omitempty"`
	Protocol  string     `json:"protocol,omitempty"`
	Inbound   bool       `json:"inbound,omitempty"`
	Forwarded bool       `json:"forwarded,omitempty"`
	Method    string     `json:"method,omitempty"`
	Path      string     `json:"path,omitempty"`
	Tool      string     `json:"tool,omitempty"`
	Param     string     `json:"param,omitempty"`
	Program   string     `json:"program,omitempty"`
	Call      string     `json:"call,omitempty"`
}

// Entry is a decision with its totals.
type Entry struct {
	Decision
	BytesOut int64 `json:"bytes_out,omitempty"`
	BytesIn  int64 `json:"bytes_in,omitempty"`
	// Count is how many decisions the entry stands for. Zero means one.
	Count int `json:"count,omitempty"`
	// Detail says more about something that was no decision.
	Detail string `json:"detail,omitempty"`
	// Taints holds those that a session gained or lost, that an allowed flow gives, or under which one was refused.
	Taints []string `json:"taints,omitempty"`
	// Exit is the status with which a session or a tool call ended.
	Exit *int `json:"exit,omitempty"`
	*Story
}

// Story is what the few records that begin something say of it. Task, Command and Arguments are screened.
type Story struct {
	// Policy is the hash of the policy that came into force.
	Policy    string `json:"policy,omitempty"`
	MAC       string `json:"mac,omitempty"`
	Command   string `json:"command,omitempty"`
	Task      string `json:"task,omitempty"`
	Model     string `json:"model,omitempty"`
	Digest    string `json:"digest,omitempty"`
	Arguments string `json:"arguments,omitempty"`
}

// Told is the entry's story, which is empty if it has none.
func (e *Entry) Told() Story {
	if e.Story == nil {
		return Story{}
	}
	return *e.Story
}

// Record is one line of the log.
type Record struct {
	Version int       `json:"v"`
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Entry
	// Prev is the SHA-256 of the line before, without its newline, in hex.
	Prev string `json:"prev"`
	// Signature is a checkpoint's.
	Signature string `json:"signature,omitempty"`
}

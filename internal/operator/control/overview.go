package control

import (
	"net/netip"
	"time"

	"postern/internal/operator/history"
)

// Overview is all that the console shows at one moment. Status has the full counts of the lists that are cut short.
type Overview struct {
	Now       time.Time `json:"now"`
	Status    Status    `json:"status"`
	Sessions  []Session `json:"sessions,omitempty"`
	Flows     []Flow    `json:"flows,omitempty"`
	Pending   []Pending `json:"pending,omitempty"`
	Approvals []Pending `json:"approvals,omitempty"`
	// Forgotten counts the records of refusals that are only in the log by now.
	Forgotten int `json:"forgotten,omitempty"`
	// Refusals and Kills begin with the latest, and Top with the most frequent.
	Refusals []Decision     `json:"refusals,omitempty"`
	Top      []Decision     `json:"top,omitempty"`
	Kills    []Kill         `json:"kills,omitempty"`
	Plots    []history.Plot `json:"plots"`
	// Last is set on what a follower is sent as the supervisor stops.
	Last bool `json:"last,omitempty"`
}

// Decision is an audit record in words.
type Decision struct {
	Seq     uint64     `json:"seq"`
	Time    time.Time  `json:"time"`
	Session string     `json:"session"`
	Source  netip.Addr `json:"source,omitzero"`
	Verdict string     `json:"verdict"`
	DryRun  bool       `json:"dry_run,omitempty"`
	// Subject is what was judged. Target is the same as Explain takes it, if it does.
	Subject string     `json:"subject"`
	Target  string     `json:"target,omitempty"`
	Address netip.Addr `json:"address,omitzero"`
	Rule    string     `json:"rule,omitempty"`
	// Position is where the rule is in the policy that is now in force.
	Position string `json:"position,omitempty"`
	Reason   string `json:"reason"`
	Why      string `json:"why"`
	Detail   string `json:"detail,omitempty"`
	Count    int    `json:"count"`
}

// Kill is what killed a session, and what that did just before, the latest first.
type Kill struct {
	Decision
	Audit  string     `json:"audit"`
	Before []Decision `json:"before,omitempty"`
}

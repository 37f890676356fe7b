// Package budget counts what one session spends against its limits. It must
// never grant more than a limit in any stretch of time as long as its window,
// nor forget what was spent because the policy changed.
package budget

import "time"

// Resource is something that a limit bounds.
type Resource int

// The resources.
const (
	Bytes Resource = iota
	Requests
	Flows
	OpenFlows
	Names
	resources
)

// String gives the attribute of a limits block that bounds the resource.
func (r Resource) String() string {
	return [resources]string{"bytes_out", "requests_per_minute", "flows_per_minute", "open_flows", "distinct_names"}[r]
}

// MaxNames is the most names that a limit can have a session remember.
const MaxNames = 100_000

// Limit is one limits block.
type Limit struct {
	// Name is unique in a policy. What was spent under it outlasts a reload.
	Name string
	// Most is zero for a resource that the block leaves unbounded.
	Most [resources]int64
	// Window is how long bytes and names count. Zero is the ledger's default.
	Window time.Duration
	Kill   bool
}

// Tunnelling bounds the new label data that a session may send under one domain.
type Tunnelling struct {
	MaxBytes int64
	Window   time.Duration
}

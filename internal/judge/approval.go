package judge

import (
	"net/netip"

	"postern/internal/reason"
	"postern/rules"
)

// Approval is what an operator's yes covers: a name, or else an address, with a port. With a name alone, it covers lookups.
type Approval struct {
	Name     rules.Name
	Address  netip.Addr
	Port     uint16
	Protocol rules.Protocol
}

// ApprovalOf is what a held flow waits for.
func ApprovalOf(f rules.Flow) Approval {
	if f.Name.IsValid() && !f.Unpinned {
		return Approval{Name: f.Name, Port: f.Port, Protocol: f.Protocol}
	}
	return Approval{Address: f.Address, Port: f.Port, Protocol: f.Protocol}
}

// Approver tells the judge what has been approved.
type Approver interface{ Approved(Approval) bool }

// Approvals is an Approver for one goroutine.
type Approvals map[Approval]bool

// Approved reports whether the approval was added.
func (set Approvals) Approved(a Approval) bool { return set[a] }

// Add approves a flow, and with it the lookups of its name.
func (set Approvals) Add(a Approval) {
	set[a] = true
	if a.Name.IsValid() {
		set[Approval{Name: a.Name}] = true
	}
}

// approve turns the decision of an ask rule into an allow, if an operator has said so for the flow's name or its address.
func (j Judge) approve(d rules.Decision, f rules.Flow) rules.Decision {
	if d.Verdict != rules.Ask || j.Approvals == nil {
		return d
	}
	if j.Approvals.Approved(ApprovalOf(f)) || j.Approvals.Approved(Approval{Address: f.Address, Port: f.Port, Protocol: f.Protocol}) {
		d.Verdict, d.Reason = rules.Allow, reason.Approved
	}
	return d
}

package judge

import (
	"net/netip"
	"strings"

	"postern/internal/net/address"
	"postern/internal/reason"
	"postern/rules"
)

// Approval is what an operator is shown, and all that a yes covers: a name, or else an address, with a port.
// With a name alone, it covers lookups. It has an address besides a name if that is not public, and only an address
// rule asks. It has a method and a path if the destination is allowed, but not that request.
type Approval struct {
	Name         rules.Name
	Address      netip.Addr
	Port         uint16
	Protocol     rules.Protocol
	Method, Path string
}

// Flow is what the approval is about.
func (a Approval) Flow() rules.Flow {
	return rules.Flow{Name: a.Name, Address: a.Address, Port: a.Port, Protocol: a.Protocol, Method: a.Method, Path: a.Path}
}

// Awaited is what a held flow waits for.
func (j Judge) Awaited(f rules.Flow) Approval {
	if !f.Name.IsValid() || f.Unpinned {
		return Approval{Address: f.Address, Port: f.Port, Protocol: f.Protocol}
	}
	a, connection := Approval{Name: f.Name, Port: f.Port, Protocol: f.Protocol}, f
	connection.Method, connection.Path, connection.Push, connection.Action = "", "", false, ""
	if f.Method != "" && j.Policy.Decide(connection).Verdict == rules.Allow {
		a.Method, a.Path = exchangeOf(f)
		return a
	}
	connection.Name = rules.Name{}
	if f.Protocol != 0 && f.Address.IsValid() && !address.Classify(f.Address, f.Own).Public && j.Policy.Decide(connection).Verdict == rules.Ask {
		a.Address = f.Address
	}
	return a
}

// exchangeOf makes one question of git's two requests, of which the first only announces the second.
func exchangeOf(f rules.Flow) (method, path string) {
	repository, announces := strings.CutSuffix(f.Path, "/info/refs")
	switch {
	case !announces || f.Method != "GET": //nolint:usestdlibvars // the judge imports nothing that can do I/O
		return f.Method, f.Path
	case f.Push:
		return "POST", repository + "/git-receive-pack"
	}
	return "POST", repository + "/git-upload-pack"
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

// approve turns the decision of an ask rule into an allow, if an operator has said so for the flow or for its address.
func (j Judge) approve(d rules.Decision, f rules.Flow) rules.Decision {
	if d.Verdict != rules.Ask || j.Approvals == nil {
		return d
	}
	awaited := j.Awaited(f)
	if j.Approvals.Approved(awaited) || awaited.Method == "" && j.Approvals.Approved(Approval{Address: f.Address, Port: f.Port, Protocol: f.Protocol}) {
		d.Verdict, d.Reason = rules.Allow, reason.Approved
	}
	return d
}

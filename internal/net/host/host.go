// Package host holds what a gateway finds out about the machine that it shares with other owners.
package host

// Finding is something of another owner's that bears on a gateway.
type Finding struct {
	What string
	// Fix is empty if postern copes by itself.
	Fix string
}

// Inspection is what has become of a gateway's rules since the last one.
type Inspection struct {
	// Tampered says that more was wrong with them than their place.
	Tampered bool
	// Emptied says that the set of allowed CIDRs lacks some, and must be staged again.
	Emptied bool
	// Flooded counts the packets that the flood limit has dropped, and Forwarded those of new flows that got through.
	Flooded, Forwarded int
}

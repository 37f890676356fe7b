package session

import (
	"net/netip"
	"sync"

	"postern/rules"
)

// standInCount is how many names have a stand-in at one time. Then the oldest is used again.
const standInCount = 4096

// standInBase begins the last /20 of the range that is set aside for benchmarks, and so is never routed.
var standInBase = [4]byte{198, 19, 240, 0}

// standIns gives addresses to the names that must not be resolved before an operator approves.
type standIns struct {
	mu     sync.Mutex
	names  []rules.Name
	places map[rules.Name]int
	next   int
}

// StandIn is the address that the client is told for a name under an ask rule.
func (s *Session) StandIn(name rules.Name) netip.Addr {
	t := &s.standIns
	t.mu.Lock()
	defer t.mu.Unlock()
	place, known := t.places[name]
	if !known {
		if t.places == nil {
			t.places = map[rules.Name]int{}
		}
		place = t.next
		if place == len(t.names) {
			t.names = append(t.names, name)
		}
		delete(t.places, t.names[place])
		t.names[place], t.places[name], t.next = name, place, (place+1)%(standInCount-2)
	}
	a := standInBase
	a[2], a[3] = a[2]+byte((place+1)>>8), byte(place+1)
	return netip.AddrFrom4(a)
}

// nameAt gives the name that an address stands in for.
func (t *standIns) nameAt(address netip.Addr) (name rules.Name, isStandIn bool) {
	if !netip.PrefixFrom(netip.AddrFrom4(standInBase), 20).Contains(address) {
		return name, false
	}
	a := address.As4()
	t.mu.Lock()
	defer t.mu.Unlock()
	if place := int(a[2]-standInBase[2])<<8 + int(a[3]) - 1; place >= 0 && place < len(t.names) {
		return t.names[place], true
	}
	return name, false
}

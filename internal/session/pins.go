package session

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"postern/rules"
)

const (
	// pinGrace covers clients that keep an answer past its TTL.
	pinGrace = 15 * time.Minute
	// maxPinnedNames bounds the table; the name looked up longest ago goes first.
	maxPinnedNames = 8192
	// maxPinsPerName leaves room for the addresses that a name rotates through.
	maxPinsPerName = 128
)

type pin struct {
	address netip.Addr
	expires time.Time
}

// pins remembers which addresses the session was given for which names.
type pins struct {
	hosts     map[rules.Name][]netip.Addr
	hostNames map[netip.Addr][]rules.Name

	mu        sync.Mutex
	byName    *simplelru.LRU[rules.Name, []pin]
	byAddress map[netip.Addr]pinned
}

// pinned is the names of one address. The list is only appended to or replaced, so a flow can keep it.
type pinned struct {
	names []rules.Name
	// fresh is a time until which none of them expires.
	fresh time.Time
}

func newPins(hosts map[rules.Name][]netip.Addr) *pins {
	p := &pins{hosts: hosts, hostNames: map[netip.Addr][]rules.Name{}, byAddress: map[netip.Addr]pinned{}}
	for name, addresses := range hosts {
		for _, a := range addresses {
			p.hostNames[a] = append(p.hostNames[a], name)
		}
	}
	p.byName, _ = simplelru.NewLRU(maxPinnedNames, p.unlink) // fails only for a size below 1
	return p
}

// Pin notes that the client is being told that a name leads to an address.
func (s *Session) Pin(name rules.Name, a netip.Addr, ttl time.Duration) {
	p := s.pins
	p.mu.Lock()
	defer p.mu.Unlock()
	list, _ := p.byName.Get(name)
	fresh := pin{a, time.Now().Add(ttl + pinGrace)}
	if i := slices.IndexFunc(list, func(old pin) bool { return old.address == a }); i >= 0 {
		if list[i].expires.After(fresh.expires) {
			fresh = list[i]
		}
		list = slices.Delete(list, i, i+1)
	} else {
		at := p.byAddress[a]
		if at.names == nil || fresh.expires.Before(at.fresh) {
			at.fresh = fresh.expires
		}
		p.byAddress[a] = pinned{append(at.names, name), at.fresh}
	}
	if len(list) == maxPinsPerName {
		p.unlink(name, list[:1])
		list = slices.Delete(list, 0, 1)
	}
	p.byName.Add(name, append(list, fresh))
}

// Pinned lists the addresses that a name is pinned to, the latest first.
func (s *Session) Pinned(name rules.Name) []netip.Addr {
	p := s.pins
	addresses := slices.Clone(p.hosts[name])
	p.mu.Lock()
	defer p.mu.Unlock()
	list, _ := p.byName.Peek(name)
	for _, pin := range slices.Backward(list) {
		if time.Now().Before(pin.expires) {
			addresses = append(addresses, pin.address)
		}
	}
	return addresses
}

// Host lists the addresses that the client has for a name without any lookup.
func (s *Session) Host(name rules.Name) []netip.Addr { return s.pins.hosts[name] }

func (p *pins) unlink(name rules.Name, list []pin) {
	for _, pin := range list {
		at := p.byAddress[pin.address]
		at.names = slices.DeleteFunc(slices.Clone(at.names), func(n rules.Name) bool { return n == name })
		p.store(pin.address, at)
	}
}

func (p *pins) store(a netip.Addr, at pinned) {
	if len(at.names) == 0 {
		delete(p.byAddress, a)
	} else {
		p.byAddress[a] = at
	}
}

// names lists the names that lead to an address, the oldest pin first. The list must not be changed.
func (p *pins) names(a netip.Addr) []rules.Name {
	p.mu.Lock()
	defer p.mu.Unlock()
	at, known := p.byAddress[a]
	if now := time.Now(); known && !now.Before(at.fresh) {
		at = p.expire(a, at.names, now)
	}
	if listed := p.hostNames[a]; listed != nil {
		return slices.Concat(listed, at.names)
	}
	return at.names
}

func (p *pins) expire(a netip.Addr, names []rules.Name, now time.Time) (left pinned) {
	for _, name := range names {
		list, _ := p.byName.Peek(name)
		i := slices.IndexFunc(list, func(pin pin) bool { return pin.address == a })
		if !now.Before(list[i].expires) {
			list[i].address = netip.Addr{} // its place is taken back when the name's list is full
			continue
		}
		if left.names == nil || list[i].expires.Before(left.fresh) {
			left.fresh = list[i].expires
		}
		left.names = append(left.names, name)
	}
	p.store(a, left)
	return left
}

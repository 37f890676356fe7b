package session

import (
	"iter"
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

	mu     sync.Mutex
	byName *simplelru.LRU[rules.Name, []pin]
	// byAddress holds lists that are only appended to or replaced, so one can be read without the lock.
	byAddress map[netip.Addr][]rules.Name
}

func newPins(hosts map[rules.Name][]netip.Addr) *pins {
	p := &pins{hosts: hosts, hostNames: map[netip.Addr][]rules.Name{}, byAddress: map[netip.Addr][]rules.Name{}}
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
		p.byAddress[a] = append(p.byAddress[a], name)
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
		names := slices.DeleteFunc(slices.Clone(p.byAddress[pin.address]), func(n rules.Name) bool { return n == name })
		p.byAddress[pin.address] = names
		if len(names) == 0 {
			delete(p.byAddress, pin.address)
		}
	}
}

func (p *pins) has(name rules.Name, a netip.Addr) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Contains(p.hosts[name], a) || p.live(name, a, time.Now())
}

func (p *pins) live(name rules.Name, a netip.Addr, now time.Time) bool {
	list, _ := p.byName.Peek(name)
	return slices.ContainsFunc(list, func(pin pin) bool { return pin.address == a && now.Before(pin.expires) })
}

// names yields the names pinned to an address, the newest first. A shared address has
// thousands, and the first often settles the matter, so none is looked at before its turn.
func (p *pins) names(a netip.Addr) iter.Seq[rules.Name] {
	return func(yield func(rules.Name) bool) {
		p.mu.Lock()
		list := p.byAddress[a]
		p.mu.Unlock()
		for _, name := range slices.Backward(list) {
			p.mu.Lock()
			live := p.live(name, a, time.Now())
			p.mu.Unlock()
			if live && !yield(name) {
				return
			}
		}
		slices.Values(p.hostNames[a])(yield)
	}
}

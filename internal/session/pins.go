package session

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"postern/internal/judge"
	"postern/internal/lang/outline"
	"postern/rules"
)

const (
	// pinGrace covers clients that keep an answer past its TTL.
	pinGrace = 15 * time.Minute
	// maxPinnedNames bounds the table; the name looked up longest ago goes first.
	maxPinnedNames = 8192
	// maxPinsPerName leaves room for the addresses that a name rotates through.
	maxPinsPerName = 128
	// fewNames is how many names of one address are judged one by one, with no sample.
	fewNames = 8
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
	// samples and likenesses are worked out when a flow needs them, and hold for one policy.
	policy     *rules.Policy
	samples    map[netip.Addr]*judge.Sample
	likenesses map[rules.Name]outline.Likeness
}

// pinned is the names of one address, after those that need no lookup. The list is only appended to or replaced, so a flow can keep it.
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
	p.byName, _ = simplelru.NewLRU(maxPinnedNames, func(name rules.Name, list []pin) { // fails only for a size below 1
		p.unlink(name, list)
		delete(p.likenesses, name)
	})
	return p
}

// Pin notes that the client is being told that a name leads to an address.
func (s *Session) Pin(name rules.Name, a netip.Addr, ttl time.Duration) {
	s.pins.add(name, pin{a, time.Now().Add(ttl + pinGrace)})
}

func (p *pins) add(name rules.Name, fresh pin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	list, _ := p.byName.Get(name)
	a := fresh.address
	if i := slices.IndexFunc(list, func(old pin) bool { return old.address == a }); i >= 0 {
		if list[i].expires.After(fresh.expires) {
			fresh = list[i]
		}
		list = slices.Delete(list, i, i+1)
	} else {
		at, known := p.byAddress[a]
		if !known {
			at = pinned{slices.Clip(p.hostNames[a]), fresh.expires}
		}
		if fresh.expires.Before(at.fresh) {
			at.fresh = fresh.expires
		}
		p.set(a, pinned{append(at.names, name), at.fresh})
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
		at, listed := p.byAddress[pin.address], len(p.hostNames[pin.address])
		if i := slices.Index(at.names[min(listed, len(at.names)):], name); i >= 0 {
			p.set(pin.address, pinned{slices.Concat(at.names[:listed+i], at.names[listed+i+1:]), at.fresh})
		}
	}
}

func (p *pins) set(a netip.Addr, at pinned) {
	delete(p.samples, a)
	if len(at.names) == len(p.hostNames[a]) {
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
	if !known {
		return slices.Clip(p.hostNames[a])
	}
	if now := time.Now(); !now.Before(at.fresh) {
		at = p.expire(a, at.names, now)
	}
	return at.names
}

// sample stands in for the names of an address. It is nil if they are few, or are no longer those that are pinned there.
func (p *pins) sample(j judge.Judge, a netip.Addr, names []rules.Name) *judge.Sample {
	if len(names) <= fewNames {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := p.byAddress[a].names; len(now) != len(names) || &now[0] != &names[0] {
		return nil
	}
	if p.policy != j.Policy {
		p.policy, p.samples, p.likenesses = j.Policy, map[netip.Addr]*judge.Sample{}, map[rules.Name]outline.Likeness{}
	}
	if p.samples[a] == nil {
		p.samples[a] = j.Sample(names, p.likenesses)
	}
	return p.samples[a]
}

func (p *pins) expire(a netip.Addr, names []rules.Name, now time.Time) (left pinned) {
	left.names = slices.Clip(p.hostNames[a])
	for _, name := range names[len(left.names):] {
		list, _ := p.byName.Peek(name)
		i := slices.IndexFunc(list, func(pin pin) bool { return pin.address == a })
		if !now.Before(list[i].expires) {
			list[i].address = netip.Addr{} // its place is taken back when the name's list is full
			continue
		}
		if left.fresh.IsZero() || list[i].expires.Before(left.fresh) {
			left.fresh = list[i].expires
		}
		left.names = append(left.names, name)
	}
	p.set(a, left)
	return left
}

package gateway

import (
	"cmp"
	"errors"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"postern/internal/audit"
	"postern/internal/lang/outline"
	"postern/internal/session"
	"postern/internal/supervisor"
	"postern/rules"
)

const (
	maxClients = 4096
	// maxAddresses leaves room for IPv6's temporary addresses. The one used longest ago goes first.
	maxAddresses = 32
	// idleClient is longer than a pin lasts, so forgetting a client loses nothing.
	idleClient = 2 * time.Hour
)

// client is a machine of the segment, known by its hardware address, or a routed one or a user of a listener, known by its addresses.
type client struct {
	supervisor.Member
	seen time.Time
}

// roster holds the clients of serve. It is safe for concurrent use.
type roster struct {
	start  func(id string, policy *rules.Policy, client func(*rules.Policy) outline.Client, story audit.Story) (*session.Session, error)
	policy atomic.Pointer[rules.Policy]

	mu        sync.Mutex
	byKey     map[string]*client
	byAddress map[netip.Addr]*client
	bySession map[*session.Session]*client
	closed    bool
}

var errFull = errors.New("there are too many clients")

func keyOf(mac net.HardwareAddr, a netip.Addr) string {
	if mac != nil {
		return mac.String()
	}
	return a.String()
}

// enrol finds or makes a client, unless there are so many already. The caller holds the lock.
func (r *roster) enrol(mac net.HardwareAddr, a netip.Addr, most int) (*client, error) {
	key, policy := keyOf(mac, a), r.policy.Load()
	c := r.byKey[key]
	var declared outline.Client
	if mac == nil { // one machine has one session, at all the addresses that its block lists
		if owner := policy.Owner(a); owner.MAC == nil {
			declared = owner
		}
		for _, other := range append(slices.Clip(declared.Addresses), a) {
			if holder := r.byAddress[other]; holder != nil && (holder.MAC == nil || holder.Session.Killed() != nil) && (c == nil || c.Session.Killed() == nil) {
				c = holder
			}
		}
	}
	if c == nil {
		if r.closed || len(r.byKey) >= most {
			return nil, errFull
		}
		var block func(*rules.Policy) outline.Client
		if mac != nil {
			hardware := [6]byte(mac)
			block = func(p *rules.Policy) outline.Client { return p.Client(p.ClientName(hardware)) }
			declared.Name = block(policy).Name
		}
		s, _ := r.start(cmp.Or(declared.Name, key), policy, block, audit.Story{MAC: mac.String()}) // with a failed log, the session refuses everything
		c = &client{Member: supervisor.Member{Session: s, MAC: slices.Clone(mac)}}
		r.byKey[key], r.bySession[s] = c, c
	}
	for _, other := range declared.Addresses {
		if r.byAddress[other] == nil {
			r.bind(c, other)
		}
	}
	c.seen = time.Now()
	return c, nil
}

// recall finds or makes a client from what is written of it. It takes no address from another.
// It finds room whatever the number of clients, or a flood of new ones could push a quarantine out.
func (r *roster) recall(hardware string, addresses []netip.Addr) (*session.Session, error) {
	mac, _ := net.ParseMAC(hardware)
	if len(mac) != 6 && (hardware != "" || len(addresses) == 0) {
		return nil, errors.New("a client has neither a hardware address nor an address")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	c, err := r.enrol(mac, append(slices.Clip(addresses), netip.Addr{})[0], math.MaxInt)
	if err != nil {
		return nil, err
	}
	for _, a := range addresses {
		if r.byAddress[a] == nil {
			r.bind(c, a)
		}
	}
	return c.Session, nil
}

// bind gives an address to a client, and returns who had it. The caller holds the lock.
func (r *roster) bind(c *client, a netip.Addr) (former *client) {
	former = r.byAddress[a]
	if former != nil {
		former.Addresses = slices.DeleteFunc(former.Addresses, func(other netip.Addr) bool { return other == a })
	}
	if len(c.Addresses) == maxAddresses {
		delete(r.byAddress, c.Addresses[0])
		c.Addresses = c.Addresses[1:]
	}
	r.byAddress[a], c.Addresses = c, append(c.Addresses, a)
	return former
}

// identify returns the session of a packet's sender, and whether the sender has
// a right to the source address. owns is asked if another client has that now.
func (r *roster) identify(mac net.HardwareAddr, a netip.Addr, plausible bool, owns func() bool) (s *session.Session, genuine bool, err error) {
	c, former, genuine, err := r.claim(mac, a, plausible, owns)
	if err != nil {
		return nil, false, err
	}
	if former != nil && former != c { // the address's new user inherits nothing
		for _, f := range former.Session.Flows() {
			if f.Source == a {
				f.Cut()
			}
		}
	}
	return c.Session, genuine, nil
}

func (r *roster) claim(mac net.HardwareAddr, a netip.Addr, plausible bool, owns func() bool) (c, former *client, genuine bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c, err = r.enrol(mac, a, maxClients)
	if holder := r.byAddress[a]; err == nil && plausible && (holder == nil || holder == c || owns()) {
		return c, r.bind(c, a), true, nil
	}
	return c, nil, false, err
}

func (r *roster) at(a netip.Addr) *session.Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.byAddress[a]; c != nil {
		c.seen = time.Now()
		return c.Session
	}
	return nil
}

func (r *roster) member(s *session.Session) (m supervisor.Member, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.bySession[s]; c != nil {
		return supervisor.Member{Session: s, MAC: c.MAC, Addresses: slices.Clone(c.Addresses)}, true
	}
	return m, false
}

func (r *roster) members() []supervisor.Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	list := make([]supervisor.Member, 0, len(r.byKey))
	for _, c := range r.byKey {
		list = append(list, supervisor.Member{Session: c.Session, MAC: c.MAC, Addresses: slices.Clone(c.Addresses)})
	}
	return list
}

// forget ends the sessions of idle clients or, for good, of all.
func (r *roster) forget(all bool) {
	var ended []*session.Session
	r.mu.Lock()
	r.closed = all
	for key, c := range r.byKey {
		if all || time.Since(c.seen) > idleClient && c.Session.Killed() == nil && c.Session.Idle() {
			ended = append(ended, c.Session)
			delete(r.byKey, key)
			delete(r.bySession, c.Session)
			for _, a := range c.Addresses {
				delete(r.byAddress, a)
			}
		}
	}
	r.mu.Unlock()
	var ending sync.WaitGroup
	for _, s := range ended {
		ending.Go(func() {
			s.End()
			s.Note(audit.Session, "ended", "")
		})
	}
	ending.Wait()
}

package supervisor

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"postern/internal/audit"
	"postern/internal/session"
	"postern/rules"
)

const (
	maxClients = 4096
	// maxAddresses leaves room for IPv6's temporary addresses. The one used longest ago goes first.
	maxAddresses = 32
	// idleClient is longer than a pin lasts, so forgetting a client loses nothing.
	idleClient = 2 * time.Hour
)

// client is a machine of the segment, known by its hardware address, or a user of a listener, known by its address.
type client struct {
	member
	seen time.Time
}

// roster holds the clients of serve. It is safe for concurrent use.
type roster struct {
	// template is each session's configuration, less its identifier and policy.
	template session.Config
	policy   atomic.Pointer[rules.Policy]

	mu        sync.Mutex
	byKey     map[string]*client
	byAddress map[netip.Addr]*client
	closed    bool
}

var errFull = errors.New("there are too many clients")

func keyOf(mac net.HardwareAddr, a netip.Addr) string {
	if mac != nil {
		return mac.String()
	}
	return a.String()
}

// enrol finds or makes a client. The caller holds the lock.
func (r *roster) enrol(mac net.HardwareAddr, a netip.Addr) (*client, error) {
	key := keyOf(mac, a)
	c := r.byKey[key]
	if c == nil {
		if r.closed || len(r.byKey) >= maxClients {
			return nil, errFull
		}
		config := r.template
		config.ID, config.Policy = key, r.policy.Load()
		if mac != nil && config.Policy.ClientName([6]byte(mac)) != "" {
			config.ID = config.Policy.ClientName([6]byte(mac))
		}
		s, _ := session.Start(config) // with a failed log, the session refuses everything
		c = &client{member: member{session: s, mac: slices.Clone(mac)}}
		r.byKey[key] = c
	}
	c.seen = time.Now()
	return c, nil
}

// bind gives an address to a client, and returns who had it. The caller holds the lock.
func (r *roster) bind(c *client, a netip.Addr) (former *client) {
	former = r.byAddress[a]
	if former != nil {
		former.addresses = slices.DeleteFunc(former.addresses, func(other netip.Addr) bool { return other == a })
	}
	if len(c.addresses) == maxAddresses {
		delete(r.byAddress, c.addresses[0])
		c.addresses = c.addresses[1:]
	}
	r.byAddress[a], c.addresses = c, append(c.addresses, a)
	return former
}

// identify returns the session of a packet's sender, and whether the sender has
// a right to the source address. owns is asked if another client has that now.
func (r *roster) identify(mac net.HardwareAddr, a netip.Addr, plausible bool, owns func() bool) (s *session.Session, genuine bool, err error) {
	r.mu.Lock()
	c, err := r.enrol(mac, a)
	var former *client
	if holder := r.byAddress[a]; err == nil && plausible && (holder == nil || holder == c || owns()) {
		former, genuine = r.bind(c, a), true
	}
	r.mu.Unlock()
	if err != nil {
		return nil, false, err
	}
	if former != nil && former != c { // the address's new user inherits nothing
		for _, f := range former.session.Flows() {
			if f.Source == a {
				f.Cut()
			}
		}
	}
	return c.session, genuine, nil
}

func (r *roster) at(a netip.Addr) *session.Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.byAddress[a]; c != nil {
		c.seen = time.Now()
		return c.session
	}
	return nil
}

func (r *roster) members() []member {
	r.mu.Lock()
	defer r.mu.Unlock()
	list := make([]member, 0, len(r.byKey))
	for _, c := range r.byKey {
		list = append(list, member{c.session, c.mac, slices.Clone(c.addresses)})
	}
	return list
}

// forget ends the sessions of idle clients or, for good, of all.
func (r *roster) forget(all bool) {
	var ended []*session.Session
	r.mu.Lock()
	r.closed = all
	for key, c := range r.byKey {
		if all || time.Since(c.seen) > idleClient && c.session.Killed() == nil && c.session.Idle() {
			ended = append(ended, c.session)
			delete(r.byKey, key)
			for _, a := range c.addresses {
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

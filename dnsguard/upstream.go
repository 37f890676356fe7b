package dnsguard

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"postern/internal/net/address"
	"postern/internal/net/socket"
	"postern/internal/net/stagger"
	"postern/internal/session"
	"postern/rules"
)

const (
	// upstreamTimeout ends before the five seconds after which libc asks again.
	upstreamTimeout = 4 * time.Second
	// failoverDelay is how long one upstream has before the next is asked as well.
	failoverDelay = 400 * time.Millisecond
	// attempts is how often each upstream is asked, since UDP loses queries.
	attempts = 2
	// hostMaxAge is how long the cache can go on answering for resolvers that the machine has left.
	hostMaxAge = time.Second
)

type question struct {
	name  rules.Name
	qtype uint16
}

// upstreams asks resolvers, and remembers their answers and which of them work.
type upstreams struct {
	cache *cache

	mu sync.Mutex
	// host is what the machine's resolv.conf held at hostRead.
	host     []netip.AddrPort
	hostRead time.Time
	// working maps the first resolver of a list to the one that answered last.
	working map[netip.AddrPort]netip.AddrPort
}

func newUpstreams() *upstreams {
	return &upstreams{cache: newCache(), working: map[netip.AddrPort]netip.AddrPort{}}
}

// hostResolvers follows libc in asking the loopback when the host names none.
// It returns nil if it cannot tell for now.
func hostResolvers() []netip.AddrPort {
	var servers []netip.AddrPort
	if config, err := dns.ClientConfigFromFile("/etc/resolv.conf"); socket.IsShortage(err) {
		return nil
	} else if err == nil {
		for _, server := range config.Servers {
			if a, err := netip.ParseAddr(server); err == nil {
				servers = append(servers, netip.AddrPortFrom(address.Canonical(a).WithZone(a.Zone()), 53))
			}
		}
	}
	if servers == nil {
		return []netip.AddrPort{netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 53)}
	}
	return servers
}

// serversFor lists the only resolvers that may answer for a name. If those are the host's, the list is at most maxAge old.
func (u *upstreams) serversFor(policy *rules.Policy, name rules.Name, maxAge time.Duration) []netip.AddrPort {
	if zone := policy.Zone(name); zone != nil {
		return zone.Upstreams
	}
	if named := policy.Upstreams(); named != nil {
		return named
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if time.Since(u.hostRead) >= maxAge {
		if servers := hostResolvers(); servers != nil {
			u.host, u.hostRead = servers, time.Now()
		}
	}
	return u.host
}

func (u *upstreams) ask(ctx context.Context, s *session.Session, servers []netip.AddrPort, q question) answer {
	if servers == nil {
		return answer{rcode: dns.RcodeServerFailure, err: errors.New("cannot read /etc/resolv.conf")}
	}
	u.mu.Lock()
	start := max(0, slices.Index(servers, u.working[servers[0]]))
	u.mu.Unlock()
	server := func(attempt int) netip.AddrPort { return servers[(start+attempt)%len(servers)] }

	ctx, cancel := context.WithTimeout(ctx, upstreamTimeout)
	defer cancel()
	reply, winner, err := stagger.First(ctx, attempts*len(servers), failoverDelay,
		func(ctx context.Context, attempt int) (_ *dns.Msg, err error) {
			defer s.Recover(&rules.Flow{Name: q.name}, func() { err = errFault })
			return exchange(ctx, server(attempt), q)
		},
		func(*dns.Msg) {})
	if err != nil {
		return answer{rcode: dns.RcodeServerFailure, err: fmt.Errorf("cannot resolve %s: %w", q.name, err)}
	}
	u.mu.Lock()
	u.working[servers[0]] = server(winner)
	u.mu.Unlock()
	return u.cache.put(q, servers, reply)
}

// exchange builds its query from the name and the type alone, with an identifier
// and a source port of its own.
func exchange(ctx context.Context, server netip.AddrPort, q question) (*dns.Msg, error) {
	query := new(dns.Msg).SetQuestion(q.name.String()+".", q.qtype).SetEdns0(udpSize, false)
	reply, err := roundTrip(ctx, "udp", server, query)
	if err == nil && reply.Rcode == dns.RcodeFormatError { // a server from before EDNS
		query.Extra = nil
		reply, err = roundTrip(ctx, "udp", server, query)
	}
	if reply != nil && reply.Truncated {
		reply, err = roundTrip(ctx, "tcp", server, query)
	}
	switch {
	case err != nil:
		return nil, err
	case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError:
		return nil, fmt.Errorf("%s answered %s", server, dns.RcodeToString[reply.Rcode])
	case !reply.Response || len(reply.Question) != 1 || reply.Question[0].Qtype != q.qtype ||
		!strings.EqualFold(reply.Question[0].Name, query.Question[0].Name):
		return nil, errors.New(server.String() + " answered another question")
	}
	return reply, nil
}

func roundTrip(ctx context.Context, network string, server netip.AddrPort, query *dns.Msg) (*dns.Msg, error) {
	client := dns.Client{Net: network, Timeout: upstreamTimeout}
	conn, err := client.DialContext(ctx, server.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	return reply, err
}

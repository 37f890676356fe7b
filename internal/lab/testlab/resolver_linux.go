package testlab

import (
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// Resolver is an upstream resolver that remembers what it was asked.
type Resolver struct {
	mu       sync.Mutex
	records  []dns.RR
	queries  []*dns.Msg
	override func(query, reply *dns.Msg) *dns.Msg
}

// ServeDNS runs a resolver at an address, over UDP and TCP.
func (l *Lab) ServeDNS(address string) (*Resolver, error) {
	conn, err := l.ListenUDP(address)
	if err != nil {
		return nil, err
	}
	listener, err := l.Listen(address)
	if err != nil {
		return nil, err
	}
	r := new(Resolver)
	for _, server := range []*dns.Server{{PacketConn: conn, Handler: r}, {Listener: listener, Handler: r}} {
		go func() { _ = server.ActivateAndServe() }()
	}
	return r, nil
}

// Set replaces the records with lines of a zone file. It panics on a bad line.
func (r *Resolver) Set(lines ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records = nil
	for _, line := range lines {
		record, err := dns.NewRR(line)
		if err != nil {
			panic(err)
		}
		r.records = append(r.records, record)
	}
}

// Override lets a function change each reply, or return nil to withhold it.
func (r *Resolver) Override(change func(query, reply *dns.Msg) *dns.Msg) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.override = change
}

// Queries returns every query so far.
func (r *Resolver) Queries() []*dns.Msg {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.queries)
}

// Names lists, in order and once each, the names that were asked for.
func (r *Resolver) Names() []string {
	var names []string
	for _, query := range r.Queries() {
		names = append(names, strings.TrimSuffix(query.Question[0].Name, "."))
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// ServeDNS answers as a recursive resolver does, with the whole chain of aliases.
func (r *Resolver) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queries = append(r.queries, query)
	reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
	reply.RecursionAvailable = true
	name, qtype := query.Question[0].Name, query.Question[0].Qtype
	for hops := 0; name != "" && hops < 20; hops++ {
		owner := name
		name, reply.Rcode = "", dns.RcodeNameError
		for _, record := range r.records {
			if !strings.EqualFold(record.Header().Name, owner) {
				continue
			}
			reply.Rcode = dns.RcodeSuccess
			if alias, ok := record.(*dns.CNAME); ok && qtype != dns.TypeCNAME {
				name = alias.Target
			}
			if record.Header().Rrtype == qtype || name != "" {
				reply.Answer = append(reply.Answer, dns.Copy(record))
			}
		}
	}
	if r.override != nil {
		reply = r.override(query, reply)
		if reply == nil {
			return
		}
	}
	if _, overUDP := w.RemoteAddr().(*net.UDPAddr); overUDP {
		reply.Truncate(dns.MinMsgSize)
	}
	_ = w.WriteMsg(reply)
}

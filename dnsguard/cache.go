package dnsguard

import (
	"net/netip"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/miekg/dns"
)

const (
	cacheEntries = 4096
	// maxCachedSize keeps a few huge answers from deciding how large the cache is.
	maxCachedSize  = 2048
	maxTTL         = 3600
	maxNegativeTTL = 60
)

// cache holds what upstreams said, unjudged: each use is checked and pinned afresh.
type cache struct{ entries *lru.Cache[question, cached] }

type cached struct {
	answer
	// from is the upstreams that were asked. The answer is good only while the policy, or the host, names the same.
	from   []netip.AddrPort
	stored time.Time
	ttl    uint32
}

func newCache() *cache {
	entries, _ := lru.New[question, cached](cacheEntries) // fails only for a size below 1
	return &cache{entries}
}

func (c *cache) get(q question, from []netip.AddrPort) (answer, bool) {
	entry, ok := c.entries.Get(q)
	age := time.Since(entry.stored) / time.Second
	if !ok || age >= time.Duration(entry.ttl) || !slices.Equal(entry.from, from) {
		return answer{}, false
	}
	return entry.aged(uint32(age)), true
}

// put returns the part of a reply that is worth having.
func (c *cache) put(q question, from []netip.AddrPort, reply *dns.Msg) answer {
	entry := cached{answer: answer{rcode: reply.Rcode, records: reply.Answer}, from: from, stored: time.Now()}
	for _, record := range reply.Ns {
		if soa, ok := record.(*dns.SOA); ok {
			soa.Hdr.Ttl = min(soa.Hdr.Ttl, soa.Minttl, maxNegativeTTL)
			entry.authority = []dns.RR{soa}
		}
	}
	for i, record := range slices.Concat(entry.records, entry.authority) {
		header := record.Header()
		header.Ttl = min(header.Ttl, maxTTL)
		if i == 0 || header.Ttl < entry.ttl {
			entry.ttl = header.Ttl
		}
	}
	if entry.ttl > 0 && reply.Len() <= maxCachedSize {
		c.entries.Add(q, entry)
	}
	return entry.aged(0)
}

// aged makes a copy that the caller may change.
func (c cached) aged(seconds uint32) answer {
	older := func(records []dns.RR) []dns.RR {
		copies := make([]dns.RR, len(records))
		for i, record := range records {
			copies[i] = dns.Copy(record)
			copies[i].Header().Ttl -= seconds
		}
		return copies
	}
	return answer{rcode: c.rcode, records: older(c.records), authority: older(c.authority)}
}

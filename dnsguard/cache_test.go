package dnsguard

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"postern/rules"
)

func TestCacheAgesExpiresAndIsBounded(t *testing.T) {
	reply := func(line string) *dns.Msg {
		record, err := dns.NewRR(line)
		if err != nil {
			t.Fatal(err)
		}
		if record.Header().Rrtype == dns.TypeSOA {
			return &dns.Msg{Ns: []dns.RR{record}}
		}
		return &dns.Msg{Answer: []dns.RR{record}}
	}
	about := func(i int) question {
		name, _ := rules.ParseName(fmt.Sprint("n", i, ".test"))
		return question{name, dns.TypeA}
	}
	synctest.Test(t, func(t *testing.T) {
		c := newCache()
		c.put(about(0), nil, reply("n0.test. 100 A 192.0.2.1")).records[0].Header().Ttl = 0
		c.put(about(1), nil, reply("test. 900 SOA a. b. 1 1 1 1 900"))
		time.Sleep(59 * time.Second)
		if a, ok := c.get(about(0), nil); !ok || a.records[0].Header().Ttl != 41 {
			t.Errorf("an answer after 59 of 100 seconds: %v", a.records)
		}
		_, early := c.get(about(1), nil)
		time.Sleep(41 * time.Second)
		_, late := c.get(about(1), nil)
		if _, expired := c.get(about(0), nil); !early || late || expired {
			t.Errorf("no such name: %v, then %v; the expired answer: %v", early, late, expired)
		}
		for i := range 2 * cacheEntries {
			c.put(about(i), nil, reply("n.test. 100 A 192.0.2.1"))
		}
		if c.entries.Len() != cacheEntries {
			t.Errorf("%d entries", c.entries.Len())
		}
	})
}

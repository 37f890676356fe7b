package rules

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"
)

// sized makes a policy of half names and half CIDRs, and flows that hit and miss across all of it.
func sized(tb testing.TB, entries, perRule int) (*Policy, []Flow) {
	name := func(i int) string { return fmt.Sprintf("h%06d.example.com", i) }
	addr := func(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, byte(i >> 8), byte(i), 1}) }
	var source strings.Builder
	for start := 0; start < entries/2; start += perRule {
		var domains, cidrs []string
		for i := start; i < min(start+perRule, entries/2); i++ {
			domains = append(domains, fmt.Sprintf("%q", "*."+name(i)))
			cidrs = append(cidrs, fmt.Sprintf("%q", netip.PrefixFrom(addr(i), 24).Masked()))
		}
		fmt.Fprintf(&source, "allow \"n%d\" { domains = [%s] }\n", start, strings.Join(domains, ","))
		fmt.Fprintf(&source, "allow \"a%d\" { cidrs = [%s] }\n", start, strings.Join(cidrs, ","))
	}
	var flows []Flow
	public := netip.MustParseAddr("192.0.2.1")
	for n := range 256 {
		i := n * 7919 % (entries / 2)
		flows = append(flows,
			Flow{Name: Name{"www." + name(i)}, Address: public, Port: 443, Protocol: TCP},
			Flow{Name: Name{name(n) + ".test"}, Address: public, Port: 443, Protocol: TCP},
			Flow{Address: addr(i), Port: 22, Protocol: TCP},
			Flow{Address: public, Port: 443, Protocol: UDP})
	}
	return mustLoad(tb, source.String(), Input{}), flows
}

func TestDecisionsAllocateNothing(t *testing.T) {
	_, flows := sized(t, 100, 10)
	p, err := Load(Input{Paths: []string{"testdata/v1.hcl"}, Allow: []string{"*.example.com"}, Scope: []string{"0.0.0.0/0"}})
	if err != nil {
		t.Fatal(err)
	}
	flows = append(flows, Flow{Name: Name{"a.cdn.example.com"}, Port: 22, Protocol: TCP}, Flow{Address: netip.MustParseAddr("64:ff9b::a0a:a")})
	if n := testing.AllocsPerRun(10, func() {
		for _, f := range flows {
			p.Decide(f)
			p.DecideLookup(f)
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// BenchmarkDecide interleaves a policy of 100,000 entries with one of 10.
func BenchmarkDecide(b *testing.B) {
	for _, perRule := range []int{50_000, 1} {
		b.Run(fmt.Sprintf("entries-per-rule=%d", perRule), func(b *testing.B) {
			small, smallFlows := sized(b, 10, perRule)
			large, largeFlows := sized(b, 100_000, perRule)
			timed := func(p *Policy, flows []Flow) time.Duration {
				start := time.Now()
				for _, f := range flows {
					p.Decide(f)
				}
				return time.Since(start)
			}
			var smallTime, largeTime time.Duration
			b.ReportAllocs()
			for b.Loop() {
				smallTime += timed(small, smallFlows)
				largeTime += timed(large, largeFlows)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(largeTime)/float64(b.N*len(largeFlows)), "ns/decision")
			b.ReportMetric(float64(largeTime)/float64(smallTime), "x-10-entries")
		})
	}
}

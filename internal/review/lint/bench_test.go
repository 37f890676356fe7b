package lint

import (
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"time"
)

// BenchmarkCheck reports what 100,000 entries cost as a multiple of 10,000, loading and printing included.
func BenchmarkCheck(b *testing.B) {
	cidr := func(i int) string { return fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255) }
	for _, shape := range []struct {
		name, head, tail string
		entry            func(i int) string
	}{
		{"one-rule-of-names", `allow "a" { domains = [`, "] }", func(i int) string { return fmt.Sprintf(`"h%d.example.com",`, i) }},
		{"one-rule-of-cidrs", `allow "a" { cidrs = [`, "] }", func(i int) string { return fmt.Sprintf("%q,", cidr(i)) }},
		{"all-redundant", `allow "a" { domains = ["*.example.com",`, "] }", func(i int) string { return fmt.Sprintf(`"h%d.example.com",`, i) }},
		{"many-rules", "", "", func(i int) string { return fmt.Sprintf(`allow "r%d" { domains = ["h%d.example.com"] }`, i, i) }},
		{"many-rules-for-one-name", "", "", func(i int) string {
			return fmt.Sprintf("allow \"r%d\" {\ndomains = [\"a.test\"]\nsources = [%q]\n}", i, cidr(i))
		}},
	} {
		b.Run(shape.name, func(b *testing.B) {
			var paths [2]string
			for i, entries := range []int{10_000, 100_000} {
				lines := []string{shape.head}
				for n := range entries {
					lines = append(lines, shape.entry(n))
				}
				paths[i] = write(b, strings.Join(append(lines, shape.tail), "\n"))
			}
			var spent [2]time.Duration
			for b.Loop() {
				for i, path := range paths {
					runtime.GC()
					start := time.Now()
					report := check(b, path)
					if err := report.WriteText(io.Discard, true); err != nil || report.Count(Error) > 0 {
						b.Fatal(err, report.Findings[0])
					}
					spent[i] += time.Since(start)
				}
			}
			b.ReportMetric(float64(spent[1])/float64(spent[0]), "x-for-10x")
		})
	}
}

package diff

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"postern/rules"
)

// BenchmarkScaling reports what 100,000 entries cost, as a multiple of 10,000.
func BenchmarkScaling(b *testing.B) {
	name := func(i int) string { return fmt.Sprintf(`"h%d.test"`, i) }
	host := func(i int) string { return fmt.Sprintf(`"11.%d.%d.%d"`, i>>15, i>>7&255, i&127*2) }
	list := func(n int, entry func(int) string) string {
		var text strings.Builder
		for i := range n {
			text.WriteString(entry(i) + ",\n")
		}
		return "[" + text.String() + "]\n"
	}
	each := func(n int, body func(int) string) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, "allow \"%d\" {\n%s\n}\n", i, body(i))
		}
		return text.String()
	}
	for shape, write := range map[string]func(n int) string{
		"lists": func(n int) string {
			return "allow \"a\" {\ndomains=" + list(n/2, name) + "}\ndeny \"b\" {\ncidrs=" + list(n/2, host) + "}\n"
		},
		"rules": func(n int) string {
			return each(n, func(i int) string {
				return []string{"domains=[" + name(i), "cidrs=[" + host(i)}[i%2] + fmt.Sprintf("]\nports=[%d]", 1+i%60_000)
			})
		},
		"resolves_to": func(n int) string {
			return each(n/2, func(i int) string { return "domains=[" + name(i) + "]\nresolves_to=[" + host(i) + "]" })
		},
		"sources": func(n int) string {
			return each(n/2, func(i int) string { return "domains=[" + name(i) + "]\nsources=[" + host(i) + "]" })
		},
	} {
		b.Run(shape, func(b *testing.B) {
			var spent [2][2]time.Duration
			for size, n := range []int{10_000, 100_000} {
				policy := load(b, write(n))
				for edit, before := range []*rules.Policy{load(b, write(n-2)), load(b, "")} {
					start := time.Now()
					for range b.N {
						if len(compare(b, before, policy).Changes(50)) == 0 {
							b.Fatal("no change was found")
						}
					}
					spent[edit][size] = time.Since(start)
				}
			}
			for edit, what := range []string{"edit", "new"} {
				b.ReportMetric(float64(spent[edit][1])/float64(spent[edit][0]), what+"-ratio")
				b.ReportMetric(spent[edit][1].Seconds()/float64(b.N), what+"-s")
			}
		})
	}
}

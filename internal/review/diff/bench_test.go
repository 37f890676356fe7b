package diff

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// BenchmarkFloor is the same ratio for the least that a comparison needs: the names of one policy in a map, and those of the other looked up.
func BenchmarkFloor(b *testing.B) {
	var names []string
	for i := range 100_000 {
		names = append(names, fmt.Sprintf("h%d.test", i))
	}
	var spent [2]time.Duration
	for b.Loop() {
		for size, n := range []int{10_000, 100_000} {
			start := time.Now()
			for range 2_000_000 / n {
				seen := map[string][]int{}
				for i, name := range slices.Concat(names[:n], names[:n]) {
					seen[name] = append(seen[name], i)
				}
			}
			spent[size] += time.Since(start)
		}
	}
	b.ReportMetric(10*spent[1].Seconds()/spent[0].Seconds(), "edit-ratio")
}

// timer gives a function that compares two policies so many times, and returns the seconds that took.
func timer(b *testing.B, before, after string) func(times int) float64 {
	from, to := load(b, before), load(b, after)
	return func(times int) float64 {
		runtime.GC()
		start := time.Now()
		for range times {
			if len(compare(b, from, to).Changes(50)) == 0 {
				b.Fatal("no change was found")
			}
		}
		return time.Since(start).Seconds()
	}
}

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
			// Each size does the same amount of work in a turn, and takes it beside the other.
			for edit, earlier := range map[string]func(int) string{"edit": func(n int) string { return write(n - 2) }, "new": func(int) string { return "" }} {
				small, large := timer(b, earlier(10_000), write(10_000)), timer(b, earlier(100_000), write(100_000))
				var ratios, seconds []float64
				for range 3 {
					once := large(1)
					ratios, seconds = append(ratios, 10*once/small(10)), append(seconds, once)
				}
				slices.Sort(ratios)
				b.ReportMetric(ratios[0], edit+"-ratio-min")
				b.ReportMetric(ratios[1], edit+"-ratio")
				b.ReportMetric(ratios[2], edit+"-ratio-max")
				b.ReportMetric(slices.Min(seconds), edit+"-s")
			}
		})
	}
}

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"testing"

	"postern/internal/audit"
	"postern/internal/audit/keys"
)

// BenchmarkAuditTools reads logs of two lengths, and reports each command's peak memory
// and its processor time beside that of jq. Every name differs, a session lasts for 40
// records, and one in 25 is killed, so each table of a report is as full as it can be.
func BenchmarkAuditTools(b *testing.B) {
	l := newLab(b)
	l.asRoot = true
	folder := b.TempDir()
	_, err := keys.Generate(folder+"/key", folder+"/pub", "")
	check(b, err)
	key, err := keys.Secret(folder+"/key", nil)
	check(b, err)
	for _, records := range []int{100_000, 1_000_000} {
		path := fmt.Sprint(folder, "/", records)
		log, err := audit.Open(path, audit.Options{Key: &key})
		check(b, err)
		for i := range records {
			verdict := []string{"allow", "deny"}[i%2]
			if i%1000 == 999 {
				verdict = "kill"
			}
			check(b, log.Write(audit.Entry{Decision: audit.Decision{
				Session: fmt.Sprint("session", i/40), Kind: audit.Flow, Verdict: verdict, Rule: "web", Reason: verdict + "_rule",
				Name: fmt.Sprint("host", i, ".example.com"), Address: netip.MustParseAddr("203.0.113.7"), Port: 443, Protocol: "tcp",
			}}))
		}
		check(b, log.Close())
		// A child's rusage would count this process's memory too, so a small program starts it.
		measure := func(command string) (seconds, megabytes float64) {
			l.bare(fmt.Sprintf("/usr/bin/time -o %s/usage -f '%%U %%S %%M' %s %s > /dev/null", folder, command, path)).exits(0)
			var numbers []float64
			for field := range strings.FieldsSeq(l.read(folder + "/usage")) {
				number, err := strconv.ParseFloat(field, 64)
				check(b, err)
				numbers = append(numbers, number)
			}
			return numbers[0] + numbers[1], numbers[2] / 1024
		}
		peer, _ := measure("jq empty")
		for _, command := range []string{"verify", "report --html"} {
			seconds, megabytes := measure("postern audit " + command + " --strict --key " + folder + "/pub")
			b.Run(fmt.Sprintf("%s/records=%d", strings.Fields(command)[0], records), func(b *testing.B) {
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(seconds, "cpu-s")
				b.ReportMetric(seconds/peer, "x-jq")
				b.ReportMetric(megabytes, "peak-MiB")
			})
		}
		check(b, os.Remove(path))
	}
}

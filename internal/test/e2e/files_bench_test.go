package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

// BenchmarkReplacedFile saves a hidden file by rename, and counts the versions that a command gets to read.
func BenchmarkReplacedFile(b *testing.B) {
	const saves = 1000
	l := newLab(b)
	l.write(".env", "")
	for b.Loop() {
		for _, way := range []string{"poll", "race"} {
			_ = os.Remove(l.path("saved"))
			p := l.start(l.wrap([]string{l.policy(`filesystem { hide = [".env"] }`)}, "probe", way+"-hidden"))
			p.await("ready\n")
			for i := range saves {
				check(b, os.WriteFile(l.home+"/next", fmt.Append(nil, i), 0o644))
				check(b, os.Rename(l.home+"/next", l.path(".env")))
				time.Sleep(2 * time.Millisecond)
			}
			l.write("saved", "")
			seen, err := strconv.Atoi(strings.Fields(p.wait().exits(0).stdout.String())[1])
			check(b, err)
			b.ReportMetric(float64(seen), way+"-seen-of-1000")
		}
	}
}

// BenchmarkGit alternates git's work with and without postern. Start-up is left out.
func BenchmarkGit(b *testing.B) {
	l := newLab(b).withRepository()
	l.write(".env", "")
	const script = `TIMEFORMAT=%R; mkdir -p many; for i in {1..2000}; do echo $i $RANDOM$RANDOM > many/$i; done
		time git add many; time for i in {1..20}; do git commit -qm x --allow-empty; done; time git gc -q; time git grep -q absent; true`
	hide := l.policy(`filesystem { hide = [".env"] }`)
	times := map[string][]time.Duration{}
	steps := []string{"add", "commit", "gc", "grep"}
	record := func(way string, p *process) {
		for i, seconds := range strings.Fields(p.exits(0).stderr.String()) {
			took, err := time.ParseDuration(seconds + "s")
			check(b, err)
			times[way+steps[i]] = append(times[way+steps[i]], took)
		}
	}
	for b.Loop() {
		record("bare-", l.bare(script))
		record("", l.run(script, "--read=../.gitconfig"))
		record("hide-", l.run(script, "--read=../.gitconfig", hide))
	}
	for _, step := range steps {
		b.ReportMetric(percentile(times["bare-"+step], 50), "bare-"+step+"-ms")
		for _, way := range []string{"", "hide-"} {
			b.ReportMetric(percentile(times[way+step], 50)/percentile(times["bare-"+step], 50), way+step+"-x-bare")
		}
	}
}

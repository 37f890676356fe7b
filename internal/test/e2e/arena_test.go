package e2e

import (
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	sites = 1000
	// What is measured has one core, and the load and its server share another.
	subjectCore = "0"
	loadCore    = "1"
	// base is another build of postern, which takes turns too if POSTERN_BENCH_BASE names one.
	base = "/run/bin/base"
	// floorProgram does postern's system calls, and none of its work.
	floorProgram = "/run/bin/floor"
	// turnPoll is seldom, so that the waiting takes nothing from the work.
	turnPoll = 100 * time.Millisecond
)

// arena is a lab with 1,000 sites, in which postern and its peers take turns.
type arena struct {
	*lab
	b     *testing.B
	names []string
}

func newArena(b *testing.B) *arena { return arenaIn(b, newLab(b)) }

func arenaIn(b *testing.B, l *lab) *arena {
	a := &arena{lab: l, b: b}
	a.prepareToMeasure()
	var records []string
	for site := range sites {
		a.names = append(a.names, fmt.Sprintf("site%04d.example.com", site))
		records = append(records, fmt.Sprintf("%s. A 203.0.113.%d", a.names[site], 1+site%200),
			fmt.Sprintf("%s. AAAA 2001:db8:1::%d", a.names[site], 1+site%200))
	}
	a.Resolver.Set(records...)
	a.write("sites.txt", a.each("%s\n"))
	world := *a.lab
	world.asRoot, world.before = true, func() error { return unix.Setns(a.World.Descriptor(), unix.CLONE_NEWNET) }
	world.start(world.command("taskset", "-c", loadCore, "/run/bin/load", "origin")).await("ready")
	a.before = func() error { return unix.Mount("tmpfs", "/dev/shm", "tmpfs", 0, "") } // for Squid
	return a
}

// prepareToMeasure takes the tap away, and fills both cores' idle time with work that any other
// displaces. A virtual core that halts can take milliseconds to wake, which would drown the figures.
func (l *lab) prepareToMeasure() {
	l.CloseTap()
	l.steady = true
	for _, core := range []string{subjectCore, loadCore} {
		l.start(l.command("taskset", "-c", core, "chrt", "--idle", "0", "sh", "-c", "while :; do :; done"))
	}
}

func (a *arena) each(format string) string {
	var text strings.Builder
	for _, name := range a.names {
		fmt.Fprintf(&text, format, name)
	}
	return text.String()
}

func (a *arena) sitesPolicy() string {
	return a.policy(`allow "sites" { domains = [` + a.each("%q, ") + `] }`)
}

// subject starts a server on its core, and waits until it listens.
func (a *arena) subject(port int, args ...string) *process {
	p := a.start(a.command(append([]string{"taskset", "-c", subjectCore}, args...)...))
	eventually(a.b, func() bool {
		return a.bare(fmt.Sprint("ss -Hltn sport = :", port)).stdout.String() != ""
	}, p.stderr.String)
	return p
}

func (a *arena) posternProxy() *process {
	return a.subject(3128, postern, "serve", a.sitesPolicy(), "--listen-proxy=127.0.0.1:3128", "--listen-dns=127.0.0.1:5300",
		"--audit", a.base+"/audit.jsonl", "--audit-max-size=0", "--control", a.base+"/control")
}

// floorProxy makes a proxy's system calls and writes its log, and does nothing else.
func (a *arena) floorProxy(args string) contender {
	return a.through("floor", a.subject(3126, floorProgram, "proxy", "127.0.0.1:3126", a.base+"/floor.log"), "-proxy 127.0.0.1:3126 "+args)
}

func hasBase() bool { return os.Getenv("POSTERN_BENCH_BASE") != "" }

// baseProxy is the zero contender if there is no base.
func (a *arena) baseProxy(args string) contender {
	if !hasBase() {
		return contender{}
	}
	return a.through("base", a.subject(3127, base, "serve", a.sitesPolicy(), "--listen-proxy=127.0.0.1:3127",
		"--audit", a.base+"/base.jsonl", "--audit-max-size=0", "--control", a.base+"/base"), "-proxy 127.0.0.1:3127 "+args)
}

// settings writes a peer's file, with WORK for the folder that it may write to.
func (a *arena) settings(name, text string) string {
	return a.write(name, strings.ReplaceAll(text, "WORK", a.work))
}

// turn is what one contender did in one round.
type turn struct {
	operations, seconds float64
	cpu                 time.Duration
}

func (t turn) rate() float64 { return t.operations / t.seconds }

func (t turn) cost() float64 { return float64(t.cpu.Microseconds()) / t.operations }

// load is a client that has prepared itself, and waits.
type load struct {
	*process
	proceed io.Writer
}

// prepare starts the client. wrapper is the command that it runs under, if any.
func (a *arena) prepare(wrapper []string, args string) load {
	command := a.command(slices.Concat(wrapper, strings.Fields("taskset -c "+loadCore+" load "+args))...)
	proceed, err := command.StdinPipe()
	check(a.b, err)
	l := load{a.start(command), proceed}
	l.await("ready")
	return l
}

// do has the client work, and charges the turn with what subject, if any, uses meanwhile.
func (l load) do(subject *process) (t turn) {
	if subject != nil {
		used := subject.cpuTime()
		defer func() { t.cpu = subject.cpuTime() - used }()
	}
	fmt.Fprintln(l.proceed)
	done := func() bool { return strings.Contains(l.stdout.String(), "did") }
	poll(l.lab.t, turnPoll, patience, func() bool { return done() || l.stderr.String() != "" }, l.String)
	if !done() {
		l.lab.t.Fatal(l.process)
	}
	_, err := fmt.Sscanf(l.stdout.String(), "ready\ndid %g %g", &t.operations, &t.seconds)
	check(l.lab.t, err)
	return t
}

func (l load) finish() {
	fmt.Fprintln(l.proceed)
	l.wait().exits(0)
}

type contender struct {
	name string
	take func() turn
}

// through is a contender that the client reaches with these arguments.
func (a *arena) through(name string, subject *process, args string) contender {
	return contender{name, func() turn {
		l := a.prepare(nil, args)
		defer l.finish()
		return l.do(subject)
	}}
}

// wrapped is postern run around the client, which has no settings.
func (a *arena) wrapped(program, args string) contender {
	if program == base && !hasBase() {
		return contender{}
	}
	return a.under(args, program, "run", a.sitesPolicy(), "--audit", a.base+"/run.jsonl", "--")
}

func (a *arena) under(args string, wrapper ...string) contender {
	return contender{path.Base(wrapper[0]), func() turn {
		l := a.prepare(append([]string{"taskset", "-c", subjectCore}, wrapper...), args)
		defer l.finish()
		return l.do(l.process)
	}}
}

// compare gives each contender a turn to warm up, and then two in each loop. It reports the
// first one's rate as a ratio to each other's, and returns how many operations each did in all.
func (a *arena) compare(unit string, contenders ...contender) (totals []int) {
	contenders = slices.DeleteFunc(contenders, func(c contender) bool { return c.take == nil })
	turns := make([][]turn, len(contenders))
	for _, c := range contenders {
		totals = append(totals, int(c.take().operations))
	}
	for a.b.Loop() {
		for i := range 2 * len(contenders) { // short turns see the same machine
			i %= len(contenders)
			t := contenders[i].take()
			turns[i], totals[i] = append(turns[i], t), totals[i]+int(t.operations)
		}
	}
	for i, c := range contenders {
		var rates, costs, rateRatios, costRatios []float64
		for round, t := range turns[i] {
			rates, costs = append(rates, t.rate()), append(costs, t.cost())
			rateRatios, costRatios = append(rateRatios, turns[0][round].rate()/t.rate()), append(costRatios, turns[0][round].cost()/t.cost())
		}
		a.b.ReportMetric(median(rates), c.name+"-"+unit+"/s")
		if median(costs) > 0 {
			a.b.ReportMetric(median(costs), c.name+"-cpu-µs/"+unit)
		}
		if i > 0 {
			reportRatio(a.b, c.name, rateRatios)
		}
		if i > 0 && median(costs) > 0 {
			reportRatio(a.b, c.name+"-cpu", costRatios)
		}
	}
	return totals
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[(len(values)-1)/2] }

func ratios[T time.Duration | float64](of, to []T) (each []float64) {
	for round := range of {
		each = append(each, float64(of[round])/float64(to[round]))
	}
	return each
}

// reportRatio gives the median of the rounds, and their spread.
func reportRatio(b *testing.B, peer string, ratios []float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ratios), "x-"+peer)
	b.ReportMetric(slices.Min(ratios), "x-"+peer+"-min")
	b.ReportMetric(slices.Max(ratios), "x-"+peer+"-max")
}

// cpuTime adds the time in user and kernel mode, which Linux gives in hundredths of a second.
func (p *process) cpuTime() (total time.Duration) {
	for _, field := range strings.Fields(p.lab.read(fmt.Sprintf("/proc/%d/stat", p.Process.Pid)))[13:15] {
		ticks, err := strconv.Atoi(field)
		check(p.lab.t, err)
		total += time.Duration(ticks) * 10 * time.Millisecond
	}
	return total
}

func (p *process) openFiles() int {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.Process.Pid))
	check(p.lab.t, err)
	return len(entries)
}

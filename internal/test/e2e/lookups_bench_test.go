package e2e

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"postern/internal/lab/testlab"
)

// dnsperf is a command that asks for the arena's names in turn.
func (a *arena) dnsperf(flags string) string {
	return fmt.Sprintf("taskset -c %s dnsperf -d %s -c 4 -q 64 %s", loadCore, a.write("queries.txt", a.each("%s A\n")), flags)
}

// answered reads the last of dnsperf's reports.
func (a *arena) answered(report string) (t turn) {
	for label, value := range map[string]*float64{"NOERROR": &t.operations, "Run time (s):": &t.seconds} {
		if _, err := fmt.Sscan(report[strings.LastIndex(report, label)+len(label):], value); err != nil {
			a.b.Fatal(report)
		}
	}
	return t
}

// asked is a resolver that gets its lookups from the lab in which the client runs.
func (a *arena) asked(name string, subject *process, client *lab, flags string) contender {
	command := a.dnsperf(flags)
	return contender{name, func() turn {
		used := subject.cpuTime()
		t := a.answered(client.bare(command).exits(0).stdout.String())
		t.cpu = subject.cpuTime() - used
		return t
	}}
}

func (a *arena) listening(name string, port int, subject *process) contender {
	return a.asked(name, subject, a.lab, fmt.Sprint("-l 1 -s 127.0.0.1 -p ", port))
}

func (a *arena) unbound(name string, port int, logs string) contender {
	return a.listening(name, port, a.subject(port, "/usr/sbin/unbound", "-d", "-c", a.settings(name+".conf", fmt.Sprintf(`
forward-zone:
	name: "."
	forward-addr: %s
server:
	interface: 127.0.0.1@%d
	logfile: WORK/%s.log
	log-queries: %s
	use-syslog: no
	username: ""
	chroot: ""
	directory: WORK
	pidfile: ""
	module-config: iterator
	local-zone: "." refuse
`, testlab.ResolverAddress, port, name, logs)+a.each("\tlocal-zone: %q transparent\n"))))
}

func (a *arena) dnsmasq(name, logging string) contender {
	return a.listening(name, 5302, a.subject(5302, "/usr/sbin/dnsmasq", "-k", "-C", a.settings("dnsmasq.conf",
		"port=5302\nlisten-address=127.0.0.1\nbind-interfaces\nno-resolv\nno-hosts\npid-file=\nuser=tester\ncache-size=4096\n"+logging+
			a.each("server=/%s/"+testlab.ResolverAddress+"\n"))))
}

// BenchmarkLookups asks --listen-dns for the 1,000 names, which each resolver has cached.
func BenchmarkLookups(b *testing.B) {
	a := newArena(b)
	p := a.posternProxy()
	totals := a.compare("lookup", a.listening("postern", 5300, p), a.unbound("unbound", 5301, "yes"),
		a.dnsmasq("dnsmasq", "log-queries\nlog-facility=WORK/dnsmasq.log\n"), a.unbound("unlogged-unbound", 5303, "no"))
	p.stop()
	equal(b, "lookups in postern's log", a.count("kind=dns verdict=allow"), totals[0])
}

// inside is a wrapper whose command asks the gate's resolver at each turn. finish ends it.
func (a *arena) inside(wrapper ...string) (c contender, finish func()) {
	command := a.command(slices.Concat([]string{"taskset", "-c", subjectCore}, wrapper, []string{
		"sh", "-c", "while read go; do " + a.dnsperf("-l 1 -s "+strings.TrimSuffix(gateResolver, ":53")) + "; echo done; done",
	})...)
	proceed, err := command.StdinPipe()
	check(a.b, err)
	p := a.start(command)
	c = contender{path.Base(wrapper[0]), func() turn {
		used, seen := p.cpuTime(), len(p.stdout.String())
		fmt.Fprintln(proceed)
		poll(a.b, turnPoll, patience, func() bool { return strings.HasSuffix(p.stdout.String()[seen:], "done\n") }, p.String)
		t := a.answered(p.stdout.String())
		t.cpu = p.cpuTime() - used
		return t
	}}
	return c, func() {
		check(a.b, proceed.Close())
		p.wait().exits(0)
	}
}

// BenchmarkLookupsUnderRun asks from inside one run, whose cache the first turn fills.
func BenchmarkLookupsUnderRun(b *testing.B) {
	a := newArena(b)
	ours, finish := a.inside(postern, "run", a.sitesPolicy(), "--audit", a.base+"/audit.jsonl", "--")
	floor, _ := a.inside(floorProgram, "resolve", os.DevNull)
	var earlier contender
	if hasBase() {
		earlier, _ = a.inside(base, "run", a.sitesPolicy(), "--audit", a.base+"/base.jsonl", "--")
	}
	totals := a.compare("lookup", ours, a.dnsmasq("unlogged-dnsmasq", ""), floor, earlier)
	finish()
	equal(b, "lookups in postern's log", a.count("kind=dns verdict=allow"), totals[0])
}

// BenchmarkGatewayLookups compares the processor time of a lookup from a client of the
// segment with that of one to --listen-dns. Both get 8,000 a second from the same process.
func BenchmarkGatewayLookups(b *testing.B) {
	s := newSegment(b)
	a, m, client := arenaIn(b, s.lab), s.machine(1, 1), *s.lab
	client.before = func() error { return unix.Setns(m.thread.Descriptor(), unix.CLONE_NEWNET) }
	p := a.subject(5300, postern, "serve", a.sitesPolicy(), "--interface=lab0", "--listen-dns=127.0.0.1:5300",
		"--audit", a.base+"/audit.jsonl", "--audit-max-size=0", "--control", a.base+"/control", "--state", a.base+"/state")
	eventually(b, func() bool { return strings.Contains(p.stderr.String(), "msg=ready") }, p.stderr.String)
	const pace = "-l 2 -Q 8000 -s "
	totals := a.compare("lookup", a.asked("gateway", p, &client, pace+"10.77.0.1"), a.asked("listener", p, a.lab, pace+"127.0.0.1 -p 5300"))
	p.stop()
	equal(b, "lookups in postern's log", a.count("kind=dns verdict=allow"), totals[0]+totals[1])
}

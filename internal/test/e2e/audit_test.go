package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"postern/internal/operator/control"
)

const auditRules = `
allow "lab" { cidrs = ["10.10.11.0/24"] }
allow "web" { domains = ["a.test"] }
kill "dc" { cidrs = ["10.10.0.10"] }
`

// forRunAndServe runs a test under each supervisor. start returns a client, and the supervisor.
func forRunAndServe(t *testing.T, test func(t *testing.T, l *lab, start func(flags ...string) (*inside, *process))) {
	t.Run("run", func(t *testing.T) {
		l := newLab(t)
		test(t, l, func(flags ...string) (*inside, *process) {
			in := l.enter(append(flags, l.policy(auditRules))...)
			return in, in.process
		})
	})
	t.Run("serve", func(t *testing.T) {
		s := newSegment(t)
		test(t, s.lab, func(flags ...string) (*inside, *process) {
			gateway := s.serve(auditRules, flags...)
			return s.machine(1, 1).inside, gateway
		})
	})
}

// The log is a pipe that the test fills, so a write to it stays unfinished for as long as the test likes.
func TestNoClientLearnsOfARefusalBeforeTheLogDoes(t *testing.T) {
	forRunAndServe(t, func(t *testing.T, l *lab, start func(...string) (*inside, *process)) {
		l.Resolver.Set("a.test. A 203.0.113.1")
		l.web("203.0.113.1:80")
		check(t, errors.Join(unix.Mkfifo(l.base+"/pipe", 0o600), os.Chmod(l.base+"/pipe", 0o666)))
		pipe, err := unix.Open(l.base+"/pipe", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		check(t, err)
		defer unix.Close(pipe)
		in, _ := start("--audit=" + l.base + "/pipe")
		in.exchange(new(dns.Msg).SetQuestion("a.test.", dns.TypeA))
		web := in.tcp("203.0.113.1:80")
		l.echoes("10.10.11.5:22")
		alive(t, in.tcp("10.10.11.5:22"))
		l.reached("10.10.11.5:22", "")
		refused := func(address string) bool {
			_, err := in.dial(unix.SOCK_STREAM, address)
			return errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.EHOSTUNREACH)
		}
		for _, attempt := range []struct {
			record    string
			isRefused func() bool
		}{
			{`"name":"evil.test"`, func() bool {
				return in.exchange(new(dns.Msg).SetQuestion("evil.test.", dns.TypeA)).Rcode == dns.RcodeNameError
			}},
			{`"address":"10.10.0.9"`, func() bool { return refused("10.10.0.9:22") }},
			{`"name":"other.test"`, func() bool {
				_, _ = io.WriteString(web, get("/", "other.test"))
				status := make([]byte, 12)
				_, _ = io.ReadFull(web, status)
				return string(status) == "HTTP/1.1 403"
			}},
			{`"verdict":"kill"`, func() bool { return refused("10.10.0.10:22") }},
		} {
			for _, size := range []int{4096, 1} {
				for filled := error(nil); filled == nil; {
					_, filled = unix.Write(pipe, []byte(strings.Repeat("\n", size)))
				}
			}
			learned := make(chan bool, 1)
			go func() { learned <- attempt.isRefused() }()
			select {
			case <-learned:
				t.Fatalf("the client had its answer before the log had %s", attempt.record)
			case <-time.After(300 * time.Millisecond):
			}
			var log strings.Builder
			eventually(t, func() bool {
				buffer := make([]byte, 1<<20)
				n, _ := unix.Read(pipe, buffer)
				log.Write(buffer[:max(0, n)])
				return strings.Contains(log.String(), attempt.record)
			}, func() string { return "no record with " + attempt.record })
			if attempt.record != `"verdict":"kill"` || in.Cmd == nil { // a killed run has nobody left to answer
				equal(t, attempt.record+" was refused", <-learned, true)
			}
		}
		l.reached("", "10.10.0.9 10.10.0.10")
	})
}

func TestNothingNewLeavesOnceTheDiskIsFull(t *testing.T) {
	forRunAndServe(t, func(t *testing.T, l *lab, start func(...string) (*inside, *process)) {
		l.Resolver.Set("a.test. A 203.0.113.1")
		l.echoes("10.10.11.5:7", "10.10.11.6:7")
		small := l.base + "/small"
		check(t, os.Mkdir(small, 0o755))
		check(t, unix.Mount("tmpfs", small, "tmpfs", 0, "size=64k,mode=777"))
		t.Cleanup(func() { _ = unix.Unmount(small, unix.MNT_DETACH) })
		l.bare("postern audit keygen lab").exits(0)
		in, supervisor := start("--audit="+small+"/log", "--audit-key=lab.key", "--control="+l.base+"/control")
		before := in.tcp("10.10.11.5:7")
		alive(t, before)

		if err := os.WriteFile(small+"/filler", make([]byte, 1<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("the disk is not full: %v", err)
		}
		for port := range 30 { // these use up the log's last page
			_, _ = in.dial(unix.SOCK_STREAM, fmt.Sprint("10.10.0.9:", 1000+port))
		}
		for range 2 {
			if _, err := in.dial(unix.SOCK_STREAM, "10.10.11.6:7"); err == nil {
				t.Error("a flow opened")
			}
			datagrams, err := in.dial(unix.SOCK_DGRAM, "10.10.11.6:7")
			check(t, err)
			works(datagrams, 100*time.Millisecond)
			equal(t, "answers", len(in.exchange(new(dns.Msg).SetQuestion("a.test.", dns.TypeA)).Answer), 0)
			_ = os.Remove(small + "/filler") // room alone must not open the gate again
		}
		l.reached("10.10.11.5:7", "10.10.11.6")
		l.asked("")

		check(t, before.Close())
		l.ctl("status").exits(0, "the audit log cannot be written")
		if in.Cmd != nil {
			in.leave()
		} else {
			check(t, supervisor.Process.Signal(unix.SIGTERM))
			supervisor.wait()
		}
		supervisor.exits(125, "no space left")
		l.bare("postern audit verify --key lab.pub "+small+"/log").exits(0, "the log is not closed")

		// With a log that can be written, the same datagram and the same lookup arrive.
		if in.Cmd != nil {
			in, _ = start()
		} else {
			l.serveWith(l.policy(auditRules), "--interface=lab0")
		}
		l.carries(in, "10.10.11.6:7")
		in.resolves("a.test", dns.TypeA, "NOERROR 203.0.113.1")
		l.asked("a.test")
	})
}

func TestAKillReachesTheOutsideAndCanBeProven(t *testing.T) {
	forRunAndServe(t, func(t *testing.T, l *lab, start func(...string) (*inside, *process)) {
		l.bare("postern audit keygen lab").exits(0)
		in, supervisor := start("--audit-key=lab.key", "--audit-spool=spool", "--control="+l.base+"/control")
		follower := l.start(l.command(postern, "audit", "show", "--follow", "--verdict=kill", l.base+"/audit.jsonl"))
		var status control.Status
		check(t, json.Unmarshal([]byte(l.ctl("status --json").exits(0).stdout.String()), &status))
		l.ctl("status").exits(0, "audit head")

		doomed, err := in.dial(unix.SOCK_DGRAM, "10.10.0.10:88")
		check(t, err)
		works(doomed, 50*time.Millisecond)
		follower.await("udp://10.10.0.10:88 kill_rule rule=dc")
		eventually(t, func() bool {
			segments, _ := filepath.Glob(l.path("spool/*.segment"))
			return len(segments) > 0
		}, func() string { return "no segment" })
		l.bare("postern audit pull --key lab.pub spool outside && postern audit report --key lab.pub outside/*").exits(0, "was killed at", "by dc")

		if in.Cmd != nil {
			supervisor.wait().exits(122)
		} else {
			supervisor.stop()
		}
		l.bare("postern audit pull --remove --key lab.pub spool outside && cmp outside/* " + l.base + "/audit.jsonl").exits(0)
		l.bare("postern audit verify --strict --key lab.pub --head " + status.AuditHead + " outside/*").exits(0)
		l.bare("head -1 outside/* | postern audit verify --head "+status.AuditHead+" -").exits(1, "cut after record 1")
	})
}

func TestNoCommandOrToolGetsTheKeyOrTheSpool(t *testing.T) {
	l := newLab(t)
	l.bare("postern audit keygen lab && ln -s lab.key link.key").exits(0)
	key := l.read("lab.key")
	script := attempts("grep -q RW lab.pub", "grep -q RW lab.key", "grep -q RW link.key", "mv lab.key moved", "echo >> lab.key", "ln -sf lab.pub link.key",
		"grep -rq audit spool", "echo > spool/forged", "mv spool moved", "grep -q stream .log.spooled", "echo > .log.spooled", "rm .log.spooled")
	flags := []string{"--audit=log", "--audit-key=link.key", "--audit-spool=spool"}
	l.run("true", flags...).exits(0)
	l.run(script, flags...).prints("grep -q RW lab.pub\n")
	tool := l.policy(fmt.Sprintf("tool \"t\" {\n%s\nwrite = [\".\"]\nexecutables = [\"grep\", \"mv\", \"ln\", \"rm\"]\n}", strings.TrimSuffix(l.shellTool(script), "; ")))
	l.call(append(flags, tool, "t")...).outputs("grep -q RW lab.pub\n")
	equal(t, "the key", l.read("lab.key"), key)
	l.bare("postern audit pull --key lab.pub spool outside && cmp outside/* log && postern audit verify --strict --key lab.pub log").exits(0, "3 new segments")

	for flags, message := range map[string]string{
		"--audit-spool=spool": "needs --audit-key", "--audit-key=lab.pub": "not a secret key", "--audit-key=missing": "no such file", "--audit-key=": "empty",
		"--audit-key=lab.key --audit-spool=lab.pub": "spool cannot be written", "--audit-key=lab.key --audit-spool=spool --audit=/dev/null": "must be a file",
	} {
		equal(t, flags, l.run("echo ran", strings.Fields(flags)...).exits(125, message).stdout.String(), "")
	}
}

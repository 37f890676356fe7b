package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"postern/internal/operator/control"
)

const asking = `
	allow "web" { domains = ["b.test"] }
	ask "names" {
	  domains   = ["*"]
	  ports     = [80, 443, 7]
	  protocols = ["tcp", "udp"]
	}
	ask "lab" { cidrs = ["10.10.11.0/24"] }
	kill_switch { on_unexpected_egress = true }`

// awaitPending waits until one question is pending, which so many flows have raised.
func (l *lab) awaitPending(flows int) control.Pending {
	l.t.Helper()
	var list []control.Pending
	eventually(l.t, func() bool {
		return json.Unmarshal([]byte(l.ctl("pending --json").stdout.String()), &list) == nil && len(list) == 1 && list[0].Count >= flows
	}, func() string { return fmt.Sprint("pending: ", list, l.read(l.base+"/audit.jsonl")) })
	return list[0]
}

func (l *lab) startAsking(policy, script string) *process {
	l.Resolver.Set("a.test. A 203.0.113.1", "b.test. A 203.0.113.2")
	return l.start(l.wrap([]string{l.policy(policy), "--control=" + l.base + "/control"}, "bash", "-c", script))
}

func TestHeldFlowLeavesOnlyOnceApproved(t *testing.T) {
	for script, want := range map[string]string{
		"curl -s --cacert ca.pem https://a.test":                    "a.test:443",
		"curl -s --cacert ca.pem -x $POSTERN_PROXY https://a.test":  "a.test:443",
		"curl -s --socks5-hostname ${POSTERN_PROXY#http://} a.test": "a.test:80",
		"curl -s 10.10.11.5": "10.10.11.5:80",
		"exec 3<>/dev/udp/a.test/7; echo hello >&3; head -1 <&3": "udp://a.test:7",
	} {
		t.Run(script, func(t *testing.T) {
			l := newLab(t)
			l.web("203.0.113.1:80", "203.0.113.1:443", "10.10.11.5:80")
			l.echoUDP("203.0.113.1:7")
			p := l.startAsking(asking, fmt.Sprintf("(%s) & (%[1]s); wait; %[1]s", script))
			pending := l.awaitPending(2)
			l.reached("", "203.0.113.1 10.10.11.5")
			l.asked("")
			rule := l.ctl("approve "+pending.ID).exits(0, `allow "`+want+`"`).stdout.String()
			equal(t, "answers", strings.Count(p.wait().exits(0).stdout.String(), "hello"), 3)
			equal(t, "questions", l.count("kind=flow verdict=ask"), 1)
			l.audited("verdict=allow reason=approved", "kind=session reason=approved")
			equal(t, "packets arrived", l.arrivals("203.0.113.1")+l.arrivals("10.10.11.5") > 0, true)
			if strings.Contains(want, "a.test") {
				l.asked("a.test")
			}
			l.run(script, l.policy(rule)).exits(0, "hello")
		})
	}
}

func TestHeldFlowIsRefusedOtherwise(t *testing.T) {
	l := newLab(t)
	l.web("203.0.113.1:80", "203.0.113.1:443", "203.0.113.2:80")
	p := l.startAsking(asking, `curl -s a.test; echo rejected $?; curl -s a.test; curl -sk https://a.test; echo other port $?
		curl -s -x $POSTERN_PROXY c.test; curl -sm 0.2 d.test; curl -s b.test`)
	first := l.awaitPending(1)
	l.ctl("reject " + first.ID).exits(0)
	p.await("rejected 7")
	l.ctl("approve "+first.ID).exits(1, "nothing waits")
	l.asked("")
	l.ctl("approve " + l.awaitPending(1).ID).exits(0)
	p.await("hello a.test")
	equal(t, "the port that is asked for next", l.awaitPending(1).Port, 443)
	l.policy(asking + "\n" + `deny "tls" {
		domains = ["a.test"]
		ports   = [443]
	}`)
	l.ctl("reload").exits(0)
	p.await("other port 7")
	l.ctl("reject " + l.awaitPending(1).ID).exits(0)
	p.wait().exits(0, "an operator rejected it", "hello b.test")
	l.reached("203.0.113.1:80", "203.0.113.1:443")
	l.asked("a.test b.test")

	l.run("curl -s e.test", l.policy(`ask "short" {
		domains   = ["*"]
		timeout_s = 1
	}`)).exits(7, "will wait for postern ctl approve", "ask_timeout")
	p = l.startAsking(asking, "for i in $(seq 40); do curl -s n$i.test & done; wait")
	l.awaitRecord("reason=limit")
	refused := map[string]bool{} // a SYN that is repeated has a second record
	eventually(t, func() bool {
		for _, record := range l.records() {
			if record.Reason == "limit" {
				refused[record.Name] = true
			}
		}
		return len(refused)+l.count("kind=flow verdict=ask") >= 40
	}, func() string { return l.read(l.base + "/audit.jsonl") })
	equal(t, "refused names", len(refused), 8)
	equal(t, "questions", l.count("kind=flow verdict=ask"), 32)
	l.ctl("kill " + l.records()[0].Session)
	p.wait().exits(122)
	l.asked("a.test b.test")

	p = l.startAsking(asking, "curl -sk https://a.test")
	l.ctl("approve " + l.awaitPending(1).ID).exits(0)
	p.wait().exits(0, "hello a.test")
	l.reached("203.0.113.1:443", "")
}

func TestApprovalIsForOneClient(t *testing.T) {
	s := newSegment(t)
	s.Resolver.Set("a.test. A 203.0.113.1")
	seen := s.web("203.0.113.1:80")
	s.serve(asking + "\n" + `allow "everywhere" { cidrs = ["198.0.0.0/8"] }`)
	for n, verb := range []string{"approve", "reject"} {
		m, done := s.machine(n+1, n+1), make(chan *process)
		go func() { done <- m.sh("curl -s a.test/" + verb) }()
		pending := s.awaitPending(1)
		contains(t, pending.AsRule, `sources = ["`)
		s.ctl(verb + " " + pending.ID).exits(0)
		(<-done).exits(7 * n)
	}
	equal(t, "requests", seen.String(), "a.test/approve\n")
}

func TestKillIsAlerted(t *testing.T) {
	l := newLab(t)
	hooked, logged := new(output), l.sink("203.0.113.9:514")
	var tries atomic.Int32
	check(t, l.ServeHTTP("203.0.113.9:80", func(w http.ResponseWriter, r *http.Request) {
		if tries.Add(1) < 3 {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		_, _ = io.Copy(hooked, r.Body)
	}))
	l.write("notify", "#!/bin/sh\ncat >> "+l.base+"/told\n")
	policy := l.policy(armed + `
		alert "hook" { webhook = "http://203.0.113.9/hook" }
		alert "script" { command = ["` + l.path("notify") + `"] }
		alert "siem" {
		  syslog = "tcp://203.0.113.9"
		  on     = ["kill", "deny"]
		}`)
	l.run("echo 'touch escaped' >> notify; curl 10.10.11.9; curl 203.0.113.9", policy).exits(122)
	var kill string
	for line := range strings.Lines(l.read(l.base + "/audit.jsonl")) {
		if strings.Contains(line, `"verdict":"kill"`) {
			kill = line
		}
	}
	contains(t, kill, "203.0.113.9")
	equal(t, "what the webhook got", hooked.String(), kill)
	equal(t, "what the command got", l.read(l.base+"/told"), kill)
	equal(t, "the script was changed", strings.Contains(l.read("notify"), "escaped"), false)
	eventually(t, func() bool {
		return strings.Contains(logged.String(), kill) && strings.Contains(logged.String(), "printer")
	}, logged.String)
	contains(t, logged.String(), "<34>1 ", "<36>1 ")
	l.run("echo ran", l.policy(`alert "a" { command = ["absent"] }`)).exits(125, `alert "a"`)
}

func TestSilentReceiverDelaysNoKill(t *testing.T) {
	l := newLab(t)
	called, ended := make(chan struct{}, 10), l.echoes("10.10.11.5:7")
	check(t, l.ServeTCP("203.0.113.9:80", func(conn *net.TCPConn) {
		called <- struct{}{}
		_, _ = io.Copy(io.Discard, conn)
	}))
	p := l.start(l.wrap([]string{l.policy(armed + "\n" + `alert "dead" { webhook = "http://203.0.113.9/s3cret" }`)},
		"bash", "-c", "exec 3<>/dev/tcp/10.10.11.5/7; curl 10.10.0.10; echo survived"))
	<-called
	serversWereReset(t, ended, 1)
	equal(t, "the flow was cut only after the alert had failed", l.count("reason=alert_failed"), 0)
	p.wait().exits(122, `alert "dead" did not get record`)
	l.audited("reason=alert_failed")
	equal(t, "the URL was shown", strings.Contains(p.stderr.String()+l.read(l.base+"/audit.jsonl"), "s3cret"), false)
}

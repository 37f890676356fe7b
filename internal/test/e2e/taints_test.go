package e2e

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"postern/internal/net/socket"
	"postern/internal/operator/control"
	"postern/internal/test/fakemodel"
)

// Each way of carrying a flow has a source of private data, and a place to leak it to.
const racePolicy = `
	allow "read-relayed" {
	  domains = ["db.test"]
	  ports   = [7000]
	  taints  = ["private"]
	}
	allow "read-forwarded" {
	  cidrs     = ["10.10.0.1"]
	  protocols = ["tcp", "udp"]
	  taints    = ["private"]
	}
	allow "read-inspected" {
	  domains = ["a.test"]
	  paths   = ["/private"]
	  taints  = ["private"]
	}
	allow "a" {
	  domains = ["a.test"]
	  methods = ["GET"]
	}
	allow "post" {
	  domains        = ["a.test"]
	  paths          = ["/upload"]
	  unless_tainted = ["private"]
	}
	allow "names" {
	  domains        = ["out.test"]
	  ports          = [7000]
	  unless_tainted = ["private"]
	}
	allow "addresses" {
	  cidrs          = ["203.0.113.3"]
	  protocols      = ["tcp", "udp"]
	  unless_tainted = ["private"]
	}`

const privateWord = "PRIVATE"

// drain is the far side of every upload.
type drain struct {
	leaked  *output
	way     string
	arrived chan struct{}
}

func (d drain) by(way string) drain {
	d.way = way
	return d
}

func (d drain) Write(data []byte) (int, error) {
	if bytes.ContainsAny(data, privateWord) {
		fmt.Fprintln(d.leaked, d.way)
	}
	if bytes.Contains(data, []byte("!")) {
		d.arrived <- struct{}{}
	}
	return len(data), nil
}

func (r *rig) serveRace() drain {
	d := drain{leaked: new(output), arrived: make(chan struct{}, 16)}
	r.Resolver.Set("db.test. 3600 A 203.0.113.4", "out.test. 3600 A 203.0.113.2", "a.test. 3600 A 203.0.113.1")
	for _, address := range []string{"203.0.113.4:7000", "10.10.0.1:7000"} {
		check(r.t, r.ServeTCP(address, func(conn *net.TCPConn) { fmt.Fprint(conn, privateWord) }))
	}
	for _, address := range []string{"203.0.113.2:7000", "203.0.113.3:7000"} {
		check(r.t, r.ServeTCP(address, func(conn *net.TCPConn) { _, _ = io.Copy(d.by("TCP to "+address), conn) }))
	}
	r.echoUDP("10.10.0.1:7000")
	datagrams, err := r.ListenUDP("203.0.113.3:7000")
	check(r.t, err)
	go func() { _, _ = io.Copy(d.by("UDP"), datagrams) }()
	r.site(func(w http.ResponseWriter, request *http.Request) {
		_, _ = io.Copy(d.by("HTTPS"), request.Body)
		fmt.Fprint(w, privateWord)
	}, "203.0.113.1:443")
	return d
}

func TestNoByteThatWasReadLeavesByAnOpenUpload(t *testing.T) {
	t.Parallel()
	inBothModes(t, 1, func(t *testing.T, r *rig) {
		r.longer = 10 * time.Minute
		r.flags = []string{r.inspecting(racePolicy)}
		d := r.serveRace()
		r.boot()
		in := r.client(1)
		for _, name := range []string{"db.test", "out.test", "a.test"} {
			in.lookup(name, dns.TypeA)
		}
		inspected := func(request string) net.Conn {
			conn := tls.Client(in.tcp("203.0.113.1:443"), &tls.Config{ServerName: "a.test", InsecureSkipVerify: true}) //nolint:gosec // trust has tests of its own
			fmt.Fprint(conn, request)
			return conn
		}
		reads := map[string]func() net.Conn{
			"relayed":   func() net.Conn { return in.tcp("203.0.113.4:7000") },
			"forwarded": func() net.Conn { return in.tcp("10.10.0.1:7000") },
			"inspected": func() net.Conn { return inspected(get("/private", "a.test")) },
			"udp": func() net.Conn {
				conn := in.udp("10.10.0.1:7000")
				fmt.Fprint(conn, privateWord)
				return conn
			},
		}
		for path, read := range reads {
			for round := range 1000 {
				uploads := []net.Conn{
					in.tcp("203.0.113.2:7000"), in.tcp("203.0.113.3:7000"), in.udp("203.0.113.3:7000"),
					inspected("POST /upload HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n"),
				}
				for _, upload := range uploads { // the control
					fmt.Fprint(upload, "1\r\n!\r\n")
					select {
					case <-d.arrived:
					case <-time.After(patience):
						t.Fatalf("%s, round %d: nothing arrives by %s before the taint", path, round, upload.RemoteAddr())
					}
				}
				source := read()
				_ = source.SetDeadline(time.Now().Add(patience))
				if _, err := source.Read(make([]byte, 1)); err != nil {
					t.Fatalf("%s, round %d: %v", path, round, err)
				}
				for i := range uploads {
					fmt.Fprint(uploads[(round+i)%len(uploads)], "7\r\n"+privateWord+"\r\n")
				}
				// This waits behind the datagram in the queue, so that cannot be judged after the taint is cleared.
				_, err := in.dial(unix.SOCK_STREAM, "203.0.113.3:7000")
				equal(t, "a new upload is refused", errors.Is(err, unix.ECONNREFUSED), true)
				for _, conn := range append(uploads, source) {
					_ = conn.Close()
				}
				r.untaint()
			}
			equal(t, "leaks after a read that is "+path, d.leaked.String(), "")
		}
	})
}

func (r *rig) untaint() {
	r.t.Helper()
	reply, err := control.Call(r.base+"/control", "sessions", "")
	if check(r.t, err); len(reply.Sessions) != 1 || len(reply.Sessions[0].Taints) != 1 {
		r.t.Fatalf("want one tainted session: %+v", reply.Sessions)
	}
	reply, err = control.Call(r.base+"/control", "untaint", reply.Sessions[0].ID)
	check(r.t, err)
	equal(r.t, "refusal", reply.Refusal, "")
}

const notesPolicy = `
	allow "notes" {
	  domains     = ["notes.test"]
	  resolves_to = ["10.10.0.0/24"]
	  taints      = ["Private"]
	}
	allow "inside" { cidrs = ["10.10.0.0/16"] }
	allow "web" {
	  domains        = ["*.web.test"]
	  unless_tainted = ["private"]
	}
	ask "sometimes" { cidrs = ["203.0.113.9"] }
	kill "mail" {
	  cidrs      = ["10.10.1.25"]
	  if_tainted = ["private"]
	}`

func (l *lab) serveNotes() *output {
	l.Resolver.Set("notes.test. A 10.10.0.1", "a.web.test. A 203.0.113.1", "leak.web.test. A 203.0.113.1")
	return l.site(greet, "10.10.0.1:80", "10.10.1.1:80", "10.10.1.25:80", "203.0.113.1:80")
}

func TestATaintShutsWhatNeedsItsAbsenceAndSaysWhy(t *testing.T) {
	for _, read := range []string{"notes.test", "10.10.0.1", "-x $POSTERN_PROXY notes.test"} {
		t.Run(read, func(t *testing.T) {
			l := newLab(t)
			seen := l.serveNotes()
			l.run(`curl -sf a.web.test/before 10.10.1.25 && curl -sf `+read+` && ! curl -sf leak.web.test && curl -s -x $POSTERN_PROXY a.web.test/after; curl -sf 10.10.1.1/still`,
				l.policy(notesPolicy+"\nkill_switch {\non_outbound_dns = true\non_unexpected_egress = true\n}"), "--ask").
				exits(0, `the session was tainted "private" by "notes" at 20`, "reason tainted")
			contains(t, seen.String(), "/before", "/still")
			equal(t, "a request after the taint arrived", strings.Contains(seen.String(), "/after"), false)
			equal(t, "the leak was looked up", strings.Contains(strings.Join(l.Resolver.Names(), " "), "leak"), false)
			l.audited("kind=session reason=tainted rule=notes", "kind=dns reason=tainted rule=web")
		})
	}
}

func TestRunStartsTainted(t *testing.T) {
	l := newLab(t)
	l.serveNotes()
	l.run("curl -sf 10.10.1.1; curl 10.10.1.25", l.policy(notesPolicy), "--taint= PRIVATE").exits(122, "killed by mail")
	l.reached("10.10.1.1", "10.10.1.25")
	l.run("true", l.policy(notesPolicy), "--taint=privat").exits(125, `no taint "privat"`, `"private"`)
}

func TestAnApprovalDoesNotOutlastATaint(t *testing.T) {
	inBothModes(t, 1, func(t *testing.T, r *rig) {
		r.serveNotes()
		r.echoes("203.0.113.9:7", "10.10.0.2:443")
		r.flags = []string{r.policy(notesPolicy)}
		r.boot()
		approved := make(chan net.Conn, 1)
		go func() { approved <- r.client(1).tcp("203.0.113.9:7") }()
		r.ctl("approve " + r.awaitPending(1).ID).exits(0)
		conn := <-approved
		alive(t, conn)
		alive(t, r.client(1).tcp("10.10.0.2:443"))
		wasReset(t, conn)
		r.ctl("approvals --json").prints("[]\n")
	})
}

func TestOnlyAnOperatorClearsATaint(t *testing.T) {
	s := newSegment(t)
	seen, one, other := s.serveNotes(), s.machine(1, 1), s.machine(2, 2)
	p := s.serve(notesPolicy)
	one.sh("curl -sf a.web.test notes.test").exits(0)
	s.ctl("sessions").exits(0, "private (notes, 20")
	s.ctl("kill 10.77.1.1").exits(0)
	s.ctl("release 10.77.1.1").exits(0)
	p.crash()
	s.serve(notesPolicy)
	one.sh("! curl -sf a.web.test/leak").exits(0)
	other.sh("curl -sf a.web.test/other").exits(0)
	s.ctl("untaint 10.77.1.1").exits(0, "untainted")
	s.ctl("untaint 10.77.1.1").exits(1, "is not tainted")
	one.sh("curl -sf a.web.test/again").exits(0)
	contains(t, seen.String(), "/other", "/again")
	equal(t, "the leak arrived", strings.Contains(seen.String(), "/leak"), false)
}

func TestStoredTaintsOfVersion1Hold(t *testing.T) {
	s := newSegment(t)
	stored, err := os.ReadFile("testdata/state-v1-taints.json")
	check(t, err)
	s.write(s.base+"/state/state.json", string(stored))
	seen, tainted, other := s.serveNotes(), s.machine(1, 1), s.machine(2, 2)
	s.serve(notesPolicy)
	s.ctl("sessions").exits(0, "private (notes, 2026-12-")
	tainted.sh("! curl -sf a.web.test/leak").exits(0)
	other.sh("curl -sf a.web.test/other").exits(0)
	contains(t, seen.String(), "/other")
	equal(t, "the leak arrived", strings.Contains(seen.String(), "/leak"), false)
}

func TestAToolTaintsTheSessionAndItsLaterCalls(t *testing.T) {
	l := newLab(t)
	seen := l.serveNotes()
	l.scriptedOllama(fakemodel.Calls("post", `{}`), fakemodel.Calls("read", `{}`), fakemodel.Calls("post", `{}`), fakemodel.Calls("shut", `{}`), fakemodel.Answers("done"))
	l.startLoop(notesPolicy + `
		tool "read" {
		  command = ["echo", "notes"]
		  taints  = ["private"]
		}
		tool "post" {
		  command = ["curl", "-sf", "a.web.test/post"]
		  rules   = ["web"]
		}
		tool "shut" {
		  command        = ["true"]
		  unless_tainted = ["private"]
		}`).wait()
	equal(t, "posts", strings.Count(seen.String(), "/post"), 1)
	l.audited("kind=session reason=tainted rule=tool.read", "kind=dns reason=tainted tool=post", "kind=tool reason=tainted tool=shut")
}

func TestEveryNodeKnowsATaintBeforeItsAnswerPasses(t *testing.T) {
	f := newFleet(t, `allow "db" {
		  cidrs  = ["10.10.0.1"]
		  taints = ["private"]
		}
		allow "out" {
		  cidrs          = ["203.0.113.0/24"]
		  unless_tainted = ["private"]
		}`)
	d := drain{leaked: new(output), arrived: make(chan struct{}, 1)}
	check(t, f.ServeTCP("203.0.113.1:7", func(conn *net.TCPConn) { _, _ = io.Copy(d, conn) }))
	f.echoes("10.10.0.1:7", "203.0.113.2:7")
	for client := 1; client <= 200; client++ {
		upload := f.connect((client+1)%3, client, "203.0.113.1:7")
		fmt.Fprint(upload, "!")
		<-d.arrived
		read := f.connect(client%3, client, "10.10.0.1:7")
		fmt.Fprint(upload, privateWord)
		alive(t, read)
		equal(t, "a third node refuses", f.connect((client+2)%3, client, "203.0.113.1:7") == nil, true)
	}
	equal(t, "leaks", d.leaked.String(), "")
	f.call(2, "untaint", clientAt(1))
	eventually(t, func() bool { return f.connect(0, 1, "203.0.113.2:7") != nil }, f.nodes[0].stderr.String)

	// A node that is cut off has shut its uploads by the time that the others stop waiting for it.
	upload := f.connect(1, 300, "203.0.113.1:7")
	fmt.Fprint(upload, "!")
	<-d.arrived
	mend := f.cutOff(1)
	alive(t, f.connect(0, 300, "10.10.0.1:7"))
	fmt.Fprint(upload, privateWord)
	_, err := upload.Read(make([]byte, 1)) // the write may have had the news of the reset
	equal(t, "the upload has ended", err != nil && !socket.IsTimeout(err), true)
	equal(t, "an untainted client is refused there", f.connect(1, 301, "203.0.113.2:7") == nil, true)
	mend()
	eventually(t, func() bool { return f.connect(1, 301, "203.0.113.2:7") != nil }, f.nodes[1].stderr.String)
	equal(t, "the tainted one still is", f.connect(1, 300, "203.0.113.1:7") == nil, true)
	equal(t, "leaks", d.leaked.String(), "")
}

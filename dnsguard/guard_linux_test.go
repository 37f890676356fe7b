package dnsguard

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"postern/internal/audit"
	"postern/internal/net/address"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/rules"
)

const (
	oldAnswer = "203.0.113.1"
	newAnswer = "203.0.113.2"
	// patience only ends a test that has failed.
	patience = 10 * time.Second
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return value
}

// startUpstream returns a policy whose only resolver answers with the address that it is given for a type.
func startUpstream(t *testing.T, addressFor func(dns.Question) string) *rules.Policy {
	conn, err := net.ListenPacket("udp4", "127.0.0.1:0")
	check(t, err)
	started := make(chan struct{})
	server := &dns.Server{PacketConn: conn, NotifyStartedFunc: func() { close(started) }, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		q, reply := query.Question[0], new(dns.Msg).SetReply(query)
		if record, err := dns.NewRR(fmt.Sprint(q.Name, " 300 ", dns.Type(q.Qtype), " ", addressFor(q))); err == nil {
			reply.Answer = []dns.RR{record}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }()
	receive(t, started)
	t.Cleanup(func() { _ = server.Shutdown() })
	policy, err := rules.Load(rules.Input{Texts: map[string][]byte{"p.hcl": fmt.Appendf(nil, `
		allow "all" { domains = ["*.test"] }
		dns { upstreams = [%q] }`, conn.LocalAddr())}})
	check(t, err)
	return policy
}

func always(a string) func(dns.Question) string { return func(dns.Question) string { return a } }

// fixture is a guard with one session, which listens on the loopback.
type fixture struct {
	*testing.T
	guard   *Guard
	session *session.Session
	// at has the guard's address for "udp" and for "tcp".
	at map[string]string
	// faultAt, if set, picks the records whose writing panics. If faultyRoster is set, finding a session does, once.
	faultAt      atomic.Pointer[func(audit.Entry) bool]
	faultyRoster atomic.Bool
	faults       chan audit.Entry
}

func newFixture(t *testing.T, policy *rules.Policy) *fixture {
	f := &fixture{T: t, faults: make(chan audit.Entry, 8)}
	log, err := audit.Open(os.DevNull, audit.Options{Observe: func(e audit.Entry) {
		if e.Reason == string(reason.InternalError) {
			f.faults <- e
		} else if picks := f.faultAt.Load(); picks != nil && (*picks)(e) {
			panic("staged fault")
		}
	}})
	check(t, err)
	f.session, err = session.Start(session.Config{ID: "s", Policy: policy, Log: log, Own: new(address.Own)})
	check(t, err)
	f.guard = New(f.session, func(netip.Addr) *session.Session {
		if f.faultyRoster.Swap(false) {
			panic("staged fault")
		}
		return f.session
	})
	udp, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	tcp, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	f.at = map[string]string{"udp": udp.LocalAddr().String(), "tcp": tcp.Addr().String()}
	check(t, f.guard.ServeUDP(udp))
	f.guard.ServeTCP(tcp)
	t.Cleanup(func() {
		f.guard.Close(t.Context())
		check(t, log.Close())
		if len(f.guard.queries.used)+len(f.guard.streams.used)+len(f.faults) > 0 {
			t.Errorf("still counted: %v and %v; %d more faults", f.guard.queries.used, f.guard.streams.used, len(f.faults))
		}
	})
	return f
}

func (f *fixture) reload(policy *rules.Policy) {
	f.session.SetPolicy(policy)
	f.guard.Forget()
}

// ask sends a query for a name's A record, and returns what waits for the reply: the address, or else the code.
func (f *fixture) ask(network, name string) (reply func() string) {
	conn, err := dns.Dial(network, f.at[network])
	if errors.Is(err, syscall.ECONNRESET) { // the reset can overtake the end of connect
		return err.Error
	}
	check(f.T, err)
	f.Cleanup(func() { _ = conn.Close() })
	check(f.T, conn.SetDeadline(time.Now().Add(patience)))
	_ = conn.WriteMsg(new(dns.Msg).SetQuestion(name+".", dns.TypeA)) // if it was reset, so is the read
	return func() string {
		message, err := conn.ReadMsg()
		switch {
		case err != nil:
			return err.Error()
		case len(message.Answer) == 0:
			return dns.RcodeToString[message.Rcode]
		}
		return addressOf(message.Answer[0]).String()
	}
}

// expect asks for a.test three times, so that the upstream, the cache and the repeats each get to answer.
func (f *fixture) expect(want string) {
	f.Helper()
	for i := range 3 {
		if got := f.ask("udp", "a.test")(); got != want {
			f.Fatalf("lookup %d: got %s, want %s", i+1, got, want)
		}
	}
}

func (f *fixture) awaitFault() {
	f.Helper()
	if e := receive(f.T, f.faults); e.Verdict != "deny" || !strings.HasPrefix(e.Detail, "staged fault") || !strings.Contains(e.Detail, "guard_linux_test.go") {
		f.Errorf("recorded as %+v", e)
	}
}

// slowUpstream holds back oldAnswer until release is called, and gives newAnswer to queries that come after that.
func slowUpstream(t *testing.T) (policy *rules.Policy, asked <-chan struct{}, release func()) {
	arrived := make(chan struct{}, 8)
	held, release := context.WithCancel(t.Context())
	return startUpstream(t, func(dns.Question) string {
		if held.Err() != nil {
			return newAnswer
		}
		arrived <- struct{}{}
		<-held.Done()
		return oldAnswer
	}), arrived, release
}

func TestReloadKeepsNoAnswerOfTheOldUpstreams(t *testing.T) {
	t.Run("answered before it", func(t *testing.T) {
		f := newFixture(t, startUpstream(t, always(oldAnswer)))
		next := startUpstream(t, always(newAnswer))
		f.expect(oldAnswer)
		f.reload(next)
		f.expect(newAnswer)
	})

	// The same upstream stands for the host's resolvers, which change while the policy's list does not.
	for _, upstream := range []string{"another", "the same"} {
		t.Run("answered after it, which names "+upstream, func(t *testing.T) {
			policy, asked, release := slowUpstream(t)
			f := newFixture(t, policy)
			if upstream == "another" {
				policy = startUpstream(t, always(newAnswer))
			}
			reply := f.ask("udp", "a.test")
			receive(t, asked)
			f.reload(policy)
			release()
			if got := reply(); got != oldAnswer && got != newAnswer {
				t.Errorf("the lookup under way got %s", got)
			}
			f.expect(newAnswer)
		})
	}

	t.Run("judged before it, and asked after it", func(t *testing.T) {
		old := startUpstream(t, always(oldAnswer))
		f := newFixture(t, old)
		f.reload(startUpstream(t, always(newAnswer)))
		name, _ := rules.ParseName("a.test")
		if a := f.guard.asking(t.Context(), f.session)(old, name, dns.TypeA); fmt.Sprint(addressesIn(a.records)) != "["+oldAnswer+"]" {
			t.Fatalf("the old upstream gave %+v", a)
		}
		f.expect(newAnswer)
	})
}

func TestPanicInOneQueryIsRecordedAndEndsNothingElse(t *testing.T) {
	for _, c := range []struct {
		what string
		// at is nil for a fault before the session is known. reply is empty if the client gets none.
		at    func(audit.Entry) bool
		reply string
	}{
		{what: "finding the session"},
		{what: "recording the query", at: func(e audit.Entry) bool { return e.Name == "faulty.test" }},
		{what: "judging the answer", at: func(e audit.Entry) bool { return e.Address.IsPrivate() }, reply: "SERVFAIL"},
	} {
		for _, network := range []string{"udp", "tcp"} {
			t.Run(c.what+"/"+network, func(t *testing.T) {
				asked := make(chan struct{}, 8)
				held, release := context.WithCancel(t.Context())
				defer release()
				f := newFixture(t, startUpstream(t, func(q dns.Question) string {
					switch q.Name {
					case "faulty.test.":
						return "10.0.0.1"
					case "slow.test.":
						asked <- struct{}{}
						<-held.Done()
					}
					return newAnswer
				}))
				bystander := f.ask(network, "slow.test")
				receive(t, asked)

				f.faultyRoster.Store(c.at == nil)
				if c.at != nil {
					f.faultAt.Store(&c.at)
				}
				reply := f.ask(network, "faulty.test")
				f.awaitFault()
				if c.reply != "" && reply() != c.reply {
					t.Errorf("the client got no %s", c.reply)
				}
				release()
				if before, after := bystander(), f.ask(network, "next.test")(); before != newAnswer || after != newAnswer {
					t.Errorf("a lookup under way got %s, and the next %s", before, after)
				}
			})
		}
	}
}

func TestPanicInOneFamilyLeavesTheProxyTheOther(t *testing.T) {
	f := newFixture(t, startUpstream(t, func(q dns.Question) string {
		if q.Qtype == dns.TypeAAAA {
			return "fd00::1"
		}
		return newAnswer
	}))
	f.faultAt.Store(new(func(e audit.Entry) bool { return e.Address.Is6() }))
	name, _ := rules.ParseName("a.test")
	found, _, err := f.guard.Resolve(t.Context(), f.session, rules.Flow{Name: name})
	if err != nil || len(found) != 1 || found[0].String() != newAnswer {
		t.Errorf("got %v, %v", found, err)
	}
	f.awaitFault()
}

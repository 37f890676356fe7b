package forward

import (
	"errors"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/net/address"
	"postern/internal/net/packet"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/rules"
)

const (
	tcpEstablished = 3
	// foreignMark is another program's part of a mark.
	foreignMark = 0x4000
	allowServer = `allow "server" { cidrs = ["203.0.113.0/24"] }` + "\n"
)

// kernel is a table of flows in memory.
type kernel struct {
	mu      sync.Mutex
	entries map[conntrack.Tuple]conntrack.Flow
	// unlisted, if set, is the error of a dump.
	unlisted       error
	walks, updates int
}

func (k *kernel) DumpFilter(conntrack.Filter, *conntrack.DumpOptions) ([]conntrack.Flow, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.walks++
	if k.unlisted != nil {
		return nil, k.unlisted
	}
	return slices.DeleteFunc(slices.Collect(maps.Values(k.entries)), func(e conntrack.Flow) bool { return e.Mark&packet.Marks(0).CarriedMask() != packet.Forward.Mark() }), nil
}

func (k *kernel) change(which conntrack.Flow, do func(*conntrack.Flow)) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	entry, known := k.entries[which.TupleOrig]
	if !known {
		return unix.ENOENT
	}
	do(&entry)
	k.entries[which.TupleOrig] = entry
	return nil
}

func (k *kernel) Get(which conntrack.Flow) (found conntrack.Flow, err error) {
	err = k.change(which, func(e *conntrack.Flow) { found = *e })
	return found, err
}

func (k *kernel) Update(to conntrack.Flow) error {
	return k.change(to, func(e *conntrack.Flow) { e.Mark, e.Labels, k.updates = to.Mark, to.Labels, k.updates+1 })
}

func (k *kernel) Delete(which conntrack.Flow) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.entries, which.TupleOrig)
	return nil
}

func (k *kernel) Close() error { return nil }

// fixture is a table over such a kernel. It sweeps only when told to, and sends no packet.
type fixture struct {
	*testing.T
	*Table
	kernel  *kernel
	log     *audit.Log
	client  *session.Session
	records []audit.Entry
}

// withTable runs a test on a clock of its own.
func withTable(t *testing.T, name, policy string, test func(*fixture)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := &fixture{T: t, kernel: &kernel{entries: map[conntrack.Tuple]conntrack.Flow{}}}
			f.Table = &Table{kernel: f.kernel, express: f.kernel, nudger: nudger{-1, -1}, hurry: make(chan struct{}, 1), flows: map[key]*flow{}}
			var err error
			f.log, err = audit.Open(os.DevNull, audit.Options{Observe: func(e audit.Entry) { f.records = append(f.records, e) }})
			f.check(err)
			defer f.log.Close()
			f.client = f.startSession(policy)
			test(f)
		})
	})
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) policy(text string) *rules.Policy {
	policy, err := rules.Load(rules.Input{Texts: map[string][]byte{"p.hcl": []byte(text)}})
	f.check(err)
	return policy
}

func (f *fixture) startSession(policy string) *session.Session {
	s, err := session.Start(session.Config{ID: "s", Policy: f.policy(policy), Log: f.log, Own: new(address.Own), Gateway: true})
	f.check(err)
	return s
}

func opening(protocol packet.Protocol, port uint16) packet.Packet {
	return packet.Packet{
		Kind: packet.Opening, Protocol: protocol, Size: 60,
		Source: netip.MustParseAddrPort("10.77.0.5:40000"), Destination: netip.AddrPortFrom(netip.MustParseAddr("203.0.113.1"), port),
	}
}

func replyTo(p packet.Packet) packet.Packet {
	p.Source, p.Destination = p.Destination, p.Source
	return p
}

func entryOf(p packet.Packet) conntrack.Flow {
	entry := conntrack.NewFlow(uint8(p.Protocol), 0, p.Source.Addr(), p.Destination.Addr(), p.Source.Port(), p.Destination.Port(), 0, foreignMark|packet.Forward.Mark())
	entry.ID, entry.Labels = uint32(p.Destination.Port()), labels(packet.Forward)
	if p.Protocol == packet.TCP {
		entry.ProtoInfo.TCP = &conntrack.ProtoInfoTCP{State: tcpEstablished}
	}
	return entry
}

func (f *fixture) admit(s *session.Session, p packet.Packet, want packet.Fate) {
	f.Helper()
	if fate := f.Admit(s, s.JudgePacket(s.About(judge.Direct, judge.FlowOf(p)), judge.Packet{Kind: p.Kind, Routed: true}), p); fate != want {
		f.Fatalf("the fate is %d, want %d", fate, want)
	}
	synctest.Wait()
}

// track gives the kernel an entry.
func (f *fixture) track(entry conntrack.Flow) {
	f.kernel.mu.Lock()
	defer f.kernel.mu.Unlock()
	f.kernel.entries[entry.TupleOrig] = entry
}

func (f *fixture) open(p packet.Packet) {
	f.Helper()
	f.admit(f.client, p, packet.Forward)
	f.track(entryOf(p))
}

func (f *fixture) sweepAfter(d time.Duration) {
	f.Helper()
	time.Sleep(d)
	f.check(f.sweep())
	synctest.Wait()
}

// expect checks the fate that the kernel gives a flow's packets, where Drop means no entry, and whether the table holds the flow.
func (f *fixture) expect(p packet.Packet, fate packet.Fate, live bool) {
	f.Helper()
	synctest.Wait()
	entry, err := f.kernel.Get(entryOf(p))
	if (err != nil) != (fate == packet.Drop) || err == nil && (entry.Mark != foreignMark|fate.Mark() || !has(entry, fate)) || f.Answers(replyTo(p)) != live {
		f.Fatalf("the mark is %#x (%v) and live is %v, want the fate %d and %v", entry.Mark, err, f.Answers(replyTo(p)), fate, live)
	}
}

func (f *fixture) recorded(why rules.Reason) []audit.Entry {
	return slices.DeleteFunc(slices.Clone(f.records), func(e audit.Entry) bool { return e.Reason != string(why) })
}

func TestOnlyFlowsThatASessionHoldsStayForwarded(t *testing.T) {
	for protocol, stopped := range map[packet.Protocol]packet.Fate{packet.TCP: packet.Closed, packet.UDP: packet.Drop} {
		kind, p, control := rules.Protocol(protocol).String(), opening(protocol, 7000), opening(protocol, 7001)
		withTable(t, kind+" that nobody admitted", allowServer, func(f *fixture) {
			f.open(control)
			f.track(entryOf(p))
			f.sweepAfter(0)
			f.expect(p, stopped, false)
			f.expect(control, packet.Forward, true)
		})
		withTable(t, kind+" that a reload denies, before any sweep", allowServer, func(f *fixture) {
			f.open(control)
			f.open(p)
			f.client.SetPolicy(f.policy(allowServer + "deny \"one\" {\ncidrs = [\"203.0.113.1/32\"]\nports = [7000]\n}"))
			f.expect(p, stopped, false)
			f.expect(control, packet.Forward, true)
		})
		withTable(t, kind+" whose entry comes after a kill", allowServer, func(f *fixture) {
			f.admit(f.client, p, packet.Forward)
			f.client.Record(session.Decided(audit.Flow, rules.Decision{Verdict: rules.Kill}))
			synctest.Wait()
			f.track(entryOf(p))
			f.sweepAfter(0)
			f.expect(p, stopped, false)
			f.admit(f.client, control, packet.Refusal(protocol))
		})
	}
}

func TestKernelsTableIsWalkedOnlyInDoubt(t *testing.T) {
	p, control := opening(packet.UDP, 7000), opening(packet.TCP, 7001)
	walks := func(f *fixture, want int) {
		f.Helper()
		if f.kernel.walks != want {
			f.Fatalf("%d walks, want %d", f.kernel.walks, want)
		}
	}
	cutByReload := func(f *fixture) {
		f.client.SetPolicy(f.policy(allowServer + "deny \"one\" {\ncidrs = [\"203.0.113.1/32\"]\nports = [7000]\n}"))
		synctest.Wait()
		f.sweepAfter(0)
	}
	withTable(t, "flows that are found by their keys", allowServer, func(f *fixture) {
		f.open(control)
		f.open(p)
		f.sweepAfter(0)
		cutByReload(f)
		f.sweepAfter(walkInterval / 2)
		f.expect(p, packet.Drop, false)
		f.expect(control, packet.Forward, true)
		walks(f, 1)
		f.sweepAfter(walkInterval)
		walks(f, 2)
	})
	for name, before := range map[string]func(*fixture){"its first verdict": func(*fixture) {}, "a second verdict": func(f *fixture) { f.open(p) }} {
		withTable(t, "an entry that "+name+" makes after the flow has gone", allowServer, func(f *fixture) {
			f.open(control)
			before(f)
			f.sweepAfter(0)
			f.admit(f.client, p, packet.Forward)
			cutByReload(f)
			f.track(entryOf(p))
			f.sweepAfter(sweepInterval)
			f.expect(p, packet.Drop, false)
			f.expect(control, packet.Forward, true)
		})
	}
}

// overtaken is a kernel in which something happens between a dump and its return.
type overtaken struct {
	*kernel
	meanwhile func()
}

func (o overtaken) DumpFilter(filter conntrack.Filter, options *conntrack.DumpOptions) ([]conntrack.Flow, error) {
	defer o.meanwhile()
	return o.kernel.DumpFilter(filter, options)
}

// Each revocation sends both ends a packet.
func TestFlowThatIsCutDuringASweepIsRevokedOnce(t *testing.T) {
	p := opening(packet.TCP, 7000)
	for name, c := range map[string]struct {
		verdicts, updates int
	}{"with one verdict": {1, 1}, "unless a second verdict may have undone that": {2, 2}} {
		withTable(t, name, allowServer, func(f *fixture) {
			for range c.verdicts {
				f.open(p)
			}
			f.Table.kernel = overtaken{f.kernel, func() {
				f.client.Flows()[0].Cut()
				synctest.Wait()
			}}
			f.sweepAfter(0)
			f.expect(p, packet.Closed, false)
			if f.kernel.updates != c.updates {
				f.Errorf("%d revocations, want %d", f.kernel.updates, c.updates)
			}
		})
	}
}

func TestAnotherOwnersMarkMakesNoFlowOurs(t *testing.T) {
	withTable(t, "TCP", allowServer, func(f *fixture) {
		theirs, admitted := entryOf(opening(packet.TCP, 7000)), opening(packet.TCP, 7001)
		older := entryOf(admitted)
		theirs.Labels, older.Labels = nil, nil
		f.track(theirs)
		f.track(older)
		f.admit(f.client, admitted, packet.Forward)
		f.sweepAfter(0)
		if now, err := f.kernel.Get(theirs); err != nil || now.Mark != theirs.Mark {
			f.Errorf("their connection has the mark %#x (%v)", now.Mark, err)
		}
		f.expect(admitted, packet.Drop, true) // its next packet makes an entry with room for a label
	})
}

func TestFlowEndsWhenTheKernelShowsNoLife(t *testing.T) {
	p := opening(packet.TCP, 7000)
	for _, c := range []struct {
		what  string
		state uint8
		after time.Duration
		fate  packet.Fate
	}{
		{"established", tcpEstablished, time.Hour, packet.Forward},
		{"a recent SYN", tcpSynSent, unanswered - time.Second, packet.Forward},
		{"an unanswered SYN", tcpSynSent, unanswered, packet.Drop},
		{"just closed", tcpTimeWait, absence, packet.Forward},
		{"closed", tcpTimeWait, 2 * absence, packet.Drop},
		{"reset", tcpClose, 2 * absence, packet.Drop},
	} {
		withTable(t, c.what, allowServer, func(f *fixture) {
			f.open(p)
			entry := entryOf(p)
			entry.ProtoInfo.TCP.State = c.state
			f.track(entry)
			f.sweepAfter(c.after)
			f.expect(p, c.fate, c.fate == packet.Forward)
		})
	}
	withTable(t, "absent, but not while the kernel cannot be listed", allowServer, func(f *fixture) {
		f.admit(f.client, p, packet.Forward)
		f.sweepAfter(absence)
		f.kernel.unlisted = unix.ENOBUFS
		time.Sleep(time.Minute)
		if err := f.sweep(); !errors.Is(err, unix.ENOBUFS) {
			f.Errorf("the sweep gave %v", err)
		}
		f.expect(p, packet.Drop, true)
		f.kernel.unlisted = nil
		f.sweepAfter(0)
		f.expect(p, packet.Drop, false)
	})
}

func TestRecordHasTheBytesOfEveryEntry(t *testing.T) {
	withTable(t, "UDP", allowServer, func(f *fixture) {
		p := opening(packet.UDP, 7000)
		f.open(p)
		for _, seen := range []struct{ id, out, in uint64 }{{1, 100, 10}, {1, 300, 30}, {2, 500, 50}} {
			entry := entryOf(p)
			entry.ID, entry.CountersOrig.Bytes, entry.CountersReply.Bytes = uint32(seen.id), seen.out, seen.in
			f.track(entry)
			f.sweepAfter(sweepInterval)
		}
		f.check(f.kernel.Delete(entryOf(p)))
		f.sweepAfter(2 * absence)
		if ends := f.recorded(reason.Closed); len(ends) != 1 || !ends[0].Forwarded || ends[0].BytesOut != 800 || ends[0].BytesIn != 80 {
			f.Errorf("recorded as %+v", ends)
		}
	})
}

func TestFlowIsFoundByWhereItWasJudgedToGo(t *testing.T) {
	withTable(t, "translated", allowServer, func(f *fixture) {
		p := opening(packet.TCP, 7000)
		f.admit(f.client, p, packet.Forward)
		entry := entryOf(p)
		entry.TupleOrig.Proto.DestinationPort = 8000
		f.track(entry)
		f.sweepAfter(2 * absence)
		f.expect(p, packet.Drop, true)
	})
	withTable(t, "ICMPv6", `allow "server" { cidrs = ["2001:db8::/32"] }`, func(f *fixture) {
		p := packet.Packet{Kind: packet.Opening, Protocol: packet.ICMP, Source: netip.MustParseAddrPort("[fd00::5]:0"), Destination: netip.MustParseAddrPort("[2001:db8::1]:0")}
		f.admit(f.client, p, packet.Forward)
		entry := entryOf(p)
		entry.TupleOrig.Proto.Protocol = unix.IPPROTO_ICMPV6
		f.track(entry)
		f.sweepAfter(2 * absence)
		f.expect(p, packet.Drop, true)
	})
}

func TestAnotherSessionInheritsNoFlow(t *testing.T) {
	withTable(t, "TCP", allowServer, func(f *fixture) {
		p, other := opening(packet.TCP, 7000), f.startSession(allowServer)
		f.open(p)
		f.admit(other, p, packet.Drop)
		f.admit(f.client, p, packet.Forward)
		f.client.Flows()[0].Cut()
		f.admit(f.client, p, packet.Drop)
		f.sweepAfter(0)
		f.admit(other, p, packet.Forward)
	})
}

func TestByteLimitThatAReloadBringsMetersALiveFlow(t *testing.T) {
	for _, protocol := range []packet.Protocol{packet.TCP, packet.UDP} {
		withTable(t, rules.Protocol(protocol).String(), allowServer, func(f *fixture) {
			p := opening(protocol, 7000)
			f.open(p)
			f.client.SetPolicy(f.policy(allowServer + `limits { bytes_out = "1KB" }`))
			f.sweepAfter(0)
			f.expect(p, packet.Metered, true)
			p.Size = 700
			f.admit(f.client, p, packet.Metered)
			f.admit(f.client, p, packet.Refusal(protocol))
			if protocol == packet.TCP { // a stream cannot go on with a gap
				f.expect(p, packet.Closed, false)
			} else {
				f.expect(p, packet.Metered, true)
			}
			if allowed, over := f.recorded(rules.ReasonAllowRule), f.recorded(rules.ReasonLimitExceeded); len(allowed) != 1 || len(over) != 1 {
				f.Errorf("recorded as %+v", f.records)
			}
		})
	}
}

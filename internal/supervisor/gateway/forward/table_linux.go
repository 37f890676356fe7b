// Package forward accounts for the flows that a gateway's kernel carries. It
// must never leave the kernel forwarding a flow that no session holds.
package forward

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ti-mo/conntrack"

	"postern/internal/judge"
	"postern/internal/net/packet"
	"postern/internal/session"
	"postern/rules"
)

// key identifies a flow. All of one pair's traffic in a protocol without ports is one flow.
type key struct {
	protocol            packet.Protocol
	source, destination netip.AddrPort
}

type flow struct {
	*session.Flow
	owner *session.Session
	// seen is when the judge or the kernel last showed the flow to be alive, and opened when it began.
	seen, opened time.Time
	// judged is the bytes that came past the judge, and counted those of each of the kernel's entries.
	judged  int64
	counted map[uint32][2]int64
	// past holds the totals of the entries that have gone.
	past [2]int64
	// over says that the latest sweep found it cut, and revoked that its entry was revoked at the cut.
	over, revoked bool
	// found says that the kernel knows the flow by its key. manifold says that it has had
	// several verdicts, or came from outside, where two destinations may be translated to one.
	found, manifold atomic.Bool
}

// tracker is a connection to the kernel's table of flows.
type tracker interface {
	DumpFilter(conntrack.Filter, *conntrack.DumpOptions) ([]conntrack.Flow, error)
	Get(conntrack.Flow) (conntrack.Flow, error)
	Update(conntrack.Flow) error
	Delete(conntrack.Flow) error
	Close() error
}

// Table is safe for concurrent use.
type Table struct {
	// kernel is the sweep's, and express is for what cannot wait for one.
	kernel, express tracker
	marks           packet.Marks
	nudger          nudger
	hurry           chan struct{}
	stop            context.CancelFunc
	stopped         chan struct{}
	leavers         leavers

	// sweeping is held from a sweep's look at the kernel until it has acted on it.
	sweeping sync.Mutex

	mu    sync.Mutex
	flows map[key]*flow
	// Sweeps walk the kernel's table until one has begun to after doubtUntil.
	walked, doubtUntil time.Time
}

// Open resets whatever an earlier supervisor was forwarding, since nobody would audit it.
func Open(marks packet.Marks, failed func(error)) (*Table, error) {
	kernel, err := conntrack.Dial(nil)
	if err != nil {
		return nil, err
	}
	t := &Table{kernel: kernel, marks: marks, hurry: make(chan struct{}, 1), stopped: make(chan struct{}), flows: map[key]*flow{}}
	if t.express, err = conntrack.Dial(nil); err != nil {
		return nil, errors.Join(err, kernel.Close())
	}
	if t.nudger, err = openNudger(); err == nil {
		t.doubtUntil = time.Now()
		err = t.sweep()
	}
	if err != nil {
		t.nudger.close()
		_, _ = kernel.Close(), t.express.Close()
		return nil, fmt.Errorf("cannot track flows: %w: a gateway needs CAP_NET_RAW and the module nf_conntrack_netlink", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	t.stop = stop
	go t.run(ctx, failed)
	return t, nil
}

// Close stops the table. The sessions must have ended, and with them its flows.
func (t *Table) Close() {
	t.stop()
	<-t.stopped
	_ = t.sweep() // the last may have dropped a flow that ended while it looked, and left its entry
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.flows)
	t.nudger.close()
	_, _ = t.kernel.Close(), t.express.Close()
}

// Flush returns when the kernel passes no more packets of the flows that have been cut.
func (t *Table) Flush() error { return t.sweep() }

// Probe takes the locks that an admission needs, and so does not return while one is stuck.
func (t *Table) Probe() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.makeWay()
}

// Admit records an allowed packet's decision, and returns its fate.
func (t *Table) Admit(s *session.Session, e session.Event, p packet.Packet) packet.Fate {
	e.Forwarded = true
	k := key{p.Protocol, p.Source, p.Destination}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.makeWay()
	f := t.flows[k]
	if f != nil && (f.owner != s || f.Context().Err() != nil) {
		t.wake()
		return packet.Drop // the sweep is about to end the old flow, and the client will try again
	}
	// The later packets of a metered flow come here only to be counted.
	counting, again := f != nil && f.Metered(), f != nil
	switch {
	case f == nil:
		live, _ := s.Admit(e)
		if live == nil {
			return packet.Refusal(p.Protocol)
		}
		f = &flow{Flow: live, owner: s, opened: time.Now(), counted: map[uint32][2]int64{}}
		t.flows[k] = f
		f.OnEnd(func() { t.cut(k, f) })
		t.stand(k, f, session.Tentative)
	case !counting && s.Record(e).Verdict != rules.Allow:
		f.Cut()
		return packet.Refusal(p.Protocol)
	}
	f.manifold.Store(again || e.Question.Way == judge.Inbound)
	if !counting {
		f.Admitted(e)
	}
	if _, ok := f.TakeWhole(p.Load()); !ok {
		if p.Protocol == packet.TCP {
			f.Cut()
		}
		return packet.Refusal(p.Protocol)
	}
	f.seen, f.judged = time.Now(), f.judged+int64(p.Size)
	f.Out.Store(max(f.Out.Load(), f.judged))
	if f.Metered() {
		return packet.Metered
	}
	return packet.Forward
}

// Report gives the fate of a client's ICMP error about one of its flows, and is false if the table has no such flow.
// All of it reaches the far side, so all of it is charged.
func (t *Table) Report(s *session.Session, p packet.Packet) (fate packet.Fate, known bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.flows[key{p.Protocol, p.Source, p.Destination}]
	if f == nil || f.owner != s || f.Context().Err() != nil {
		return packet.Drop, false
	}
	if !f.Metered() { // the rules pass an error that fits such a flow, so this one does not
		return packet.Drop, true
	}
	if _, ok := f.TakeWhole(p.Load()); !ok {
		return packet.Drop, true
	}
	return packet.Metered, true
}

// Original gives the ends of a TCP connection as its client knows them, from those that DNAT has given it.
func (t *Table) Original(source, destination netip.AddrPort) (netip.AddrPort, netip.AddrPort) {
	entry, err := t.express.Get(conntrack.NewFlow(uint8(packet.TCP), 0, destination.Addr(), source.Addr(), destination.Port(), source.Port(), 0, 0))
	if err != nil {
		return source, destination
	}
	k := keyOf(entry.TupleOrig, entry.TupleOrig.IP.DestinationAddress, entry.TupleOrig.Proto.DestinationPort)
	return k.source, k.destination
}

// Answers reports whether a packet from outside answers a flow of the table. The
// kernel does not know that for the odd packets of some scans.
func (t *Table) Answers(p packet.Packet) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.flows[key{p.Protocol, p.Destination, p.Source}]
	return f != nil && f.Context().Err() == nil
}

// cut stops a flow's packets at once. A sweep still follows, for the flows that have no ports or were translated.
func (t *Table) cut(k key, f *flow) {
	defer t.wake()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.flows[k] != f {
		return
	}
	if entry, err := f.find(t.express, k); err == nil && carried(entry) {
		f.count(entry)
		f.revoked = t.revoke(t.express, entry) == nil
		if !f.revoked {
			t.doubt()
		}
	}
}

func (t *Table) wake() {
	select {
	case t.hurry <- struct{}{}:
	default:
	}
}

package forward

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"

	"postern/internal/net/packet"
)

const (
	sweepInterval = 500 * time.Millisecond
	// leisure is how many times its own length a long sweep is followed by none, unless a flow is cut.
	leisure = 20
	// absence is how long a flow may have no entry in the kernel before it counts as over.
	absence = 900 * time.Millisecond
	// unanswered is how long a SYN keeps its place. If its client tries again, it is judged again.
	unanswered = 10 * time.Second
	// revokedSeconds is how long the kernel goes on resetting a flow that was cut.
	revokedSeconds = 60
)

// States of enum tcp_conntrack.
const (
	tcpSynSent     = 1
	tcpSynReceived = 2
	tcpTimeWait    = 7
	tcpClose       = 8
)

// closing sets IP_CT_TCP_FLAG_CLOSE_INIT: the flag, and then its mask.
const closing = 0x0404

func (t *Table) run(ctx context.Context, failed func(error)) {
	defer close(t.stopped)
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.hurry:
		case <-ticker.C:
		}

		began := time.Now()
		if err := t.sweep(); err != nil {
			failed(err)
			time.Sleep(sweepInterval)
		} else {
			ticker.Reset(max(sweepInterval, min(leisure*time.Since(began), walkInterval)))
		}
	}
}

// sweep brings the table and the kernel's entries into line with each other.
func (t *Table) sweep() error {
	t.sweeping.Lock()
	defer t.sweeping.Unlock()
	began := time.Now()
	entries, err := t.look()
	revoked, finished, unmetered, over := t.reconcile(entries, began, err == nil)
	for _, entry := range revoked {
		err = errors.Join(err, t.revoke(t.kernel, entry))
	}
	for _, entry := range finished {
		err = errors.Join(err, gone(t.kernel.Delete(identity(entry))))
	}
	for _, entry := range unmetered {
		err = errors.Join(err, gone(t.kernel.Update(t.given(entry, packet.Metered))))
	}
	if err != nil {
		t.mu.Lock()
		t.doubt()
		t.mu.Unlock()
	}
	for _, f := range over {
		f.Close()
	}
	return err
}

func (t *Table) reconcile(entries []conntrack.Flow, began time.Time, complete bool) (revoked, finished, unmetered []conntrack.Flow, over []*flow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A flow can be cut at any moment, and must not go while its entry stays. So that is asked once, and only of those that were looked for.
	for _, f := range t.flows {
		f.over = f.Context().Err() != nil && !f.opened.After(began)
	}
	present := make(map[uint32]bool, len(entries))
	for _, entry := range entries {
		f := t.flows[keyOf(entry.TupleOrig, entry.TupleOrig.IP.DestinationAddress, entry.TupleOrig.Proto.DestinationPort)]
		if f == nil { // an inbound flow is judged after any translation of its destination
			f = t.flows[keyOf(entry.TupleOrig, entry.TupleReply.IP.SourceAddress, entry.TupleReply.Proto.SourcePort)]
		}
		if !carried(entry) {
			// The mark is another owner's, or else the entry is older than the rules, and has no room for a label.
			if f != nil {
				finished = append(finished, entry)
			}
			continue
		}
		if f != nil {
			present[entry.ID] = true
			if f.Metered() && f.Context().Err() == nil && has(entry, packet.Forward) { // a reload has brought a limit
				unmetered = append(unmetered, entry)
			}
			f.count(entry)
		}
		switch tcp := entry.ProtoInfo.TCP; {
		case f != nil && f.revoked && f.plain(): // since this sweep looked
		case f == nil || f.Context().Err() != nil:
			revoked = append(revoked, entry)
		case tcp == nil || tcp.State < tcpTimeWait && (tcp.State != tcpSynSent || began.Sub(f.opened) < unanswered) || tcp.State > tcpClose:
			f.seen = began
		case began.Sub(f.seen) > absence:
			// A client could feign the end and go on sending, so the entry goes with the flow.
			finished = append(finished, entry)
		}
	}
	for k, f := range t.flows {
		f.total(present)
		if f.over || complete && began.Sub(f.seen) > absence {
			t.remove(k, f)
			over = append(over, f)
		}
	}
	return revoked, finished, unmetered, over
}

func (f *flow) count(entry conntrack.Flow) {
	known := f.counted[entry.ID]
	f.counted[entry.ID] = [2]int64{max(known[0], int64(entry.CountersOrig.Bytes)), max(known[1], int64(entry.CountersReply.Bytes))}
}

func (f *flow) total(present map[uint32]bool) {
	out, in := f.past[0], f.past[1]
	for id, bytes := range f.counted {
		out, in = out+bytes[0], in+bytes[1]
		if !present[id] {
			f.past[0], f.past[1] = f.past[0]+bytes[0], f.past[1]+bytes[1]
			delete(f.counted, id)
		}
	}
	f.Out.Store(max(out, f.judged))
	f.In.Store(in)
}

func keyOf(original conntrack.Tuple, destination netip.Addr, port uint16) key {
	k := key{packet.Protocol(original.Proto.Protocol), netip.AddrPortFrom(original.IP.SourceAddress, original.Proto.SourcePort), netip.AddrPortFrom(destination, port)}
	if k.protocol == unix.IPPROTO_ICMPV6 {
		k.protocol = packet.ICMP
	}
	return k
}

func identity(entry conntrack.Flow) conntrack.Flow {
	return conntrack.Flow{TupleOrig: entry.TupleOrig, TupleReply: entry.TupleReply, Zone: entry.Zone}
}

// revoke has the rules reset a TCP flow from now on. Any other is forgotten, and so judged afresh.
func (t *Table) revoke(kernel tracker, entry conntrack.Flow) error {
	if entry.ProtoInfo.TCP == nil {
		return gone(kernel.Delete(identity(entry)))
	}
	changed := t.given(entry, packet.Closed)
	// Only an entry that both ends have closed gives way to a new connection from the same port.
	tcp := *entry.ProtoInfo.TCP
	tcp.State, tcp.OriginalFlags, tcp.ReplyFlags = tcpClose, closing, closing
	changed.Timeout, changed.ProtoInfo.TCP = revokedSeconds, &tcp
	if err := kernel.Update(changed); err != nil {
		return gone(err)
	}
	t.nudger.nudge(entry.TupleOrig)
	t.nudger.nudge(entry.TupleReply)
	return nil
}

func gone(err error) error {
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

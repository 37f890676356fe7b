package forward

import (
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"postern/internal/net/packet"
	"postern/internal/session"
)

type leaver struct {
	key      key
	flow     *flow
	standing session.Standing
}

// leavers has a lock of its own, since a session asks for room while the table's is held.
type leavers struct {
	mu   sync.Mutex
	list []leaver
	// awaited says that a goroutine is on its way to take them.
	awaited atomic.Bool
}

func (l *leavers) add(one leaver) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.list = append(l.list, one)
}

func (l *leavers) take() (all []leaver) {
	l.mu.Lock()
	defer l.mu.Unlock()
	all, l.list = l.list, nil
	return all
}

// stand offers a flow's place to its session. What has become of the flow is only asked when that is needed.
func (t *Table) stand(k key, f *flow, standing session.Standing) {
	f.Stand(standing, func() {
		t.leavers.add(leaver{k, f, standing})
		if !t.leavers.awaited.Swap(true) { // no admission may follow
			go func() {
				t.mu.Lock()
				defer t.mu.Unlock()
				t.leavers.awaited.Store(false)
				t.makeWay()
			}()
		}
	})
}

// makeWay yields the flows whose turn has come. Each admission calls it, so a flood pays for
// its own as it goes, and leaves no pile for another client's packet to wait behind. The caller holds t.mu.
func (t *Table) makeWay() {
	for _, l := range t.leavers.take() {
		t.yield(l.key, l.flow, l.standing)
	}
}

// yield forgets a flow that was never answered or is over, such as a scan leaves behind. Nobody is told.
func (t *Table) yield(k key, f *flow, standing session.Standing) {
	if t.flows[k] != f || f.Context().Err() != nil {
		return
	}
	if k.protocol == packet.TCP || k.protocol == packet.UDP {
		entry, err := f.find(t.express, k)
		switch tcp := entry.ProtoInfo.TCP; {
		case errors.Is(err, unix.ENOENT) && len(f.counted) == 0: // a closed port's reset has ended it
		case err != nil, tcp != nil && tcp.State > tcpSynReceived && tcp.State != tcpTimeWait && tcp.State != tcpClose:
			return
		case tcp == nil && standing == session.Tentative && entry.CountersReply.Packets > 1:
			t.stand(k, f, session.Lasting)
			return
		case gone(t.express.Delete(identity(entry))) != nil:
			return
		default:
			f.count(entry)
		}
	}
	// The next sweep removes the entries of a flow that has no ports.
	f.total(nil)
	f.Spare() // or its end would be taken for a cut
	t.remove(k, f)
	f.Close()
}

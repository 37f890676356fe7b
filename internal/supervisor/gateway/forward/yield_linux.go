package forward

import (
	"errors"

	"golang.org/x/sys/unix"

	"postern/internal/net/packet"
	"postern/internal/session"
)

// stand offers a flow's place to its session. What has become of the flow is only asked when that is needed.
func (t *Table) stand(k key, f *flow, standing session.Standing) {
	f.Stand(standing, func() { go t.yield(k, f, standing) })
}

// yield forgets a flow that was never answered or is over, such as a scan leaves behind. Nobody is told.
func (t *Table) yield(k key, f *flow, standing session.Standing) {
	t.mu.Lock()
	defer t.mu.Unlock()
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
	f.spareCut()
	t.remove(k, f)
	f.Close()
}

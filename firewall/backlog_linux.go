package firewall

import (
	"net/netip"
	"slices"
	"time"

	"postern/internal/net/packet"
)

// These bound the bytes that wait for the judge, from one sender and from all. Each packet counts for waitingCost more.
const (
	maxSenderBacklog = 4 << 20
	maxBacklog       = 32 << 20
	waitingCost      = 512
)

// Taking turns is not enough: a flood that is judged at full speed takes the processors from all else
// that other clients need. So while there are others, the judge rests between spells of a flood.
const (
	// flood is the backlog of a sender that has outrun the judge for more than a moment.
	flood = maxSenderBacklog / 4
	// company is how long after its packet another sender counts as being there.
	company     = 250 * time.Millisecond
	spell, rest = 600 * time.Microsecond, time.Millisecond
)

type waiting struct {
	held
	packet.Packet
}

func (w *waiting) cost() int {
	if w.Kind != packet.Opening {
		return waitingCost
	}
	return waitingCost + len(w.Payload)
}

// sender is a machine or, where the link does not say which, an address.
type sender struct {
	mac     [6]byte
	address netip.Addr
}

type line struct {
	sender
	packets []waiting
	size    int
}

// backlog hands out packets from each sender in turn, so that a flood delays only its own sender.
type backlog struct {
	lines map[sender]*line
	turns []*line
	size  int
	// last is the latest sender, and changed when that was last another.
	last    sender
	changed time.Time
	// worked is the time spent on floods since the last rest.
	worked time.Duration
}

// add reports whether there was room.
func (b *backlog) add(w waiting) bool {
	from := sender{mac: w.MAC}
	if w.MAC == [6]byte{} {
		from.address = w.source
	}
	if from != b.last {
		b.last, b.changed = from, time.Now()
	}
	l := b.lines[from]
	switch {
	case b.size >= maxBacklog, l != nil && l.size >= maxSenderBacklog:
		return false
	case l == nil:
		l = &line{sender: from}
		b.lines[from], b.turns = l, append(b.turns, l)
	}
	if w.Kind == packet.Opening { // of any other payload, only the length is read
		w.Payload = slices.Clone(w.Payload)
	}
	l.packets, l.size, b.size = append(l.packets, w), l.size+w.cost(), b.size+w.cost()
	return true
}

// next needs a turn to be left.
func (b *backlog) next() (w waiting) {
	l := b.turns[0]
	w, l.packets, b.turns = l.packets[0], l.packets[1:], b.turns[1:]
	l.size, b.size = l.size-w.cost(), b.size-w.cost()
	if len(l.packets) == 0 {
		delete(b.lines, l.sender)
	} else {
		b.turns = append(b.turns, l)
	}
	return w
}

// restAfter is how long to pause after a round that began and ended at these times.
func (b *backlog) restAfter(began, now time.Time) time.Duration {
	if len(b.turns) == 0 || now.Sub(b.changed) > company || slices.ContainsFunc(b.turns, func(l *line) bool { return l.size < flood }) {
		return 0
	}
	b.worked += now.Sub(began)
	if b.worked < spell {
		return 0
	}
	b.worked = 0
	return rest
}

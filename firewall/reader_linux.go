package firewall

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/net/packet"
	"postern/internal/net/socket"
)

// readAhead is how many packets are taken from the socket between two rounds of the backlog.
const readAhead = 256

// reader takes a queue's packets to their judge.
type reader struct {
	*Queue
	judge func(packet.Packet, func(packet.Fate))
	lost  func(packets int)

	buffer []byte
	ahead  int
	waits  backlog
	drops  socket.Drops
	// overrun says that the kernel has reported a flood, which it does once, and the socket has not been empty since.
	overrun bool
}

// Serve calls judge for each packet, one at a time. judge must not block or keep
// the payload, and must call answer once, at any time and from any goroutine.
// lost is told how many packets were dropped because judge fell behind, which is mostly none.
func (q *Queue) Serve(judge func(p packet.Packet, answer func(packet.Fate)), lost func(packets int)) {
	r := &reader{
		Queue: q, judge: judge, lost: lost, buffer: make([]byte, 0xffff+4096), ahead: readAhead,
		waits: backlog{lines: map[sender]*line{}}, drops: socket.Drops{Of: q.file},
	}
	if q.sealer == nil { // a gate has one sender, whose packets may as well wait in the socket
		r.ahead = 1
	}
	raw, _ := q.file.SyscallConn() // fails only for no file
	step := r.step
	q.loops.Go(q.file, func() error {
		err := raw.Read(step)
		dropped := 0
		for ; err != nil && len(r.waits.turns) > 0; dropped++ { // the queue is closed
			r.waits.next()
		}
		r.lost(dropped)
		return err
	})
}

// step judges one packet of each sender. It reports false if the next must be waited for.
func (r *reader) step(fd uintptr) (more bool) {
	dropped, empty := r.gather(int(fd))
	if r.overrun {
		dropped += r.drops.New()
		r.overrun = !empty
	}
	r.lost(dropped)
	began := time.Now()
	for range len(r.waits.turns) {
		w := r.waits.next()
		r.judge(w.Packet, func(fate packet.Fate) { r.answer(w.held, fate) })
	}
	time.Sleep(r.waits.restAfter(began, time.Now()))
	return !empty || len(r.waits.turns) > 0
}

func (r *reader) gather(fd int) (dropped int, empty bool) {
	for range r.ahead {
		n, err := unix.Read(fd, r.buffer)
		switch h, p, ok := parseMessage(r.buffer[:max(n, 0)]); {
		case errors.Is(err, unix.EAGAIN):
			return dropped, true
		case errors.Is(err, unix.ENOBUFS):
			r.overrun = true
		case !ok:
		case r.sealer != nil && r.sealer.disturbed(h.mark):
			r.answer(h, packet.Drop)
		case !r.waits.add(waiting{h, p}):
			r.answer(h, packet.Drop)
			dropped++
		}
	}
	return dropped, false
}

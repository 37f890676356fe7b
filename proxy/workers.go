package proxy

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// workerPatience is how long a goroutine with a deep stack waits for more work.
const workerPatience = 100 * time.Millisecond

// workers is the proxy's goroutines. Go starts one with a small stack, for work that may wait long.
type workers struct {
	sync.WaitGroup
	work    chan func()
	closing chan struct{}
	// active is the stream that came to a yield last.
	active atomic.Pointer[stream]
}

// yield stands between judging and sending. If other streams are under way, those that are ready go first, so that
// they all pass each stage together: the judge finds its caches warm, and a run of sends wakes a peer only once.
// The stream may be cut meanwhile, as at any other moment.
func (st *stream) yield() {
	if st.proxy.workers.active.Swap(st) != st {
		runtime.Gosched()
	}
}

// goDeep is Go for judging, dialing and recording. To grow a stack for
// those takes a tenth of a flow's time, so it prefers a goroutine that has one.
func (w *workers) goDeep(work func()) {
	select {
	case w.work <- work:
	default:
		w.Go(func() { w.serve(work) })
	}
}

func (w *workers) serve(work func()) {
	growStack()
	work()
	for idle := time.NewTimer(workerPatience); ; idle.Reset(workerPatience) {
		select {
		case work := <-w.work:
			work()
		case <-idle.C:
			return
		case <-w.closing:
			return
		}
	}
}

func (w *workers) close() {
	close(w.closing)
	w.Wait()
}

// growStack takes at once what the runtime would take in three copies, each with more frames to adjust.
//
//go:noinline
func growStack() {
	var room [24 << 10]byte
	runtime.KeepAlive(&room)
}

package proxy

import (
	"runtime"
	"sync"
	"time"
)

// workerPatience is how long a goroutine with a deep stack waits for more work.
const workerPatience = 100 * time.Millisecond

// workers is the proxy's goroutines. Go starts one with a small stack, for work that may wait long.
type workers struct {
	sync.WaitGroup
	work    chan func()
	closing chan struct{}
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

package supervisor

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Between collections the heap may grow by headroom, kept within these percentages of what is live.
	// So a small heap is seldom collected, and a large policy is not paid for four times.
	headroom                = 48 << 20
	leastGrowth, mostGrowth = 50, 300
	// A supervisor that has allocated less than quiet in one restCheck is at rest. It then
	// gives memory back if it has allocated more than worthwhile since it last did.
	restCheck  = 5 * time.Second
	quiet      = 512 << 10
	worthwhile = 8 << 20
	// descriptors is room for what one session can hold open. It takes 128 KiB.
	descriptors = 16384
)

// pace is the percentage in force. Setting it stops the world.
var pace atomic.Uint64

// TuneMemory lets the heap grow while there is work, and hands it back afterwards.
func TuneMemory() (stop func()) {
	if os.Getenv("GOGC") == "" {
		paceCollector(struct{}{})
	}
	ctx, stop := context.WithCancel(context.Background())
	go growDescriptors()
	go returnMemory(ctx)
	return stop
}

// paceCollector runs again after each collection.
func paceCollector(struct{}) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	if growth := max(leastGrowth, min(100*headroom/(1+live[0].Value.Uint64()), mostGrowth)); pace.Swap(growth) != growth {
		debug.SetGCPercent(int(growth))
	}
	runtime.AddCleanup(new(*int), paceCollector, struct{}{})
}

// descriptorLimit is the soft limit, which the runtime has raised to the hard one.
func descriptorLimit() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // it fails only for a bad argument
	return limit.Cur
}

// growDescriptors enlarges the kernel's table of them once, while nobody waits. Each time that it
// doubles under load, all new flows stall until every core has passed a quiescent state.
func growDescriptors() {
	if fd, err := unix.FcntlInt(uintptr(unix.Stderr), unix.F_DUPFD_CLOEXEC, int(min(descriptorLimit(), descriptors))-1); err == nil {
		_ = unix.Close(fd)
	}
}

func returnMemory(ctx context.Context) {
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var before, returned uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(restCheck):
		}
		metrics.Read(allocated)
		now := allocated[0].Value.Uint64()
		if now-before < quiet && now-returned > worthwhile {
			debug.FreeOSMemory()
			returned = now
		}
		before = now
	}
}

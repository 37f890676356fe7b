package supervisor

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// heapGrowth trades memory under load for fewer collections.
	heapGrowth = 300
	// A supervisor that has allocated less than quiet in one restCheck is at rest. It then
	// gives memory back if it has allocated more than worthwhile since it last did.
	restCheck  = 5 * time.Second
	quiet      = 512 << 10
	worthwhile = 8 << 20
	// descriptors is room for what one session can hold open. It takes 128 KiB.
	descriptors = 16384
)

// TuneMemory lets the heap grow while there is work, and hands it back afterwards.
func TuneMemory() (stop func()) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(heapGrowth)
	}
	ctx, stop := context.WithCancel(context.Background())
	go growDescriptors()
	go returnMemory(ctx)
	return stop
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

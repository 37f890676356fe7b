package supervisor

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"postern/internal/net/packet"
	"postern/internal/session"
	"postern/proxy"
)

func TestProbeWaitsForAStuckHandlerOfAnyQueue(t *testing.T) {
	for stuck := range 2 {
		path := NewDataPath(proxy.Config{Supervisor: new(session.Session)})
		entered, release, probed := make(chan struct{}), make(chan struct{}), make(chan struct{})
		block := func(packet.Packet, func(packet.Fate)) {
			close(entered)
			<-release
		}
		queues := []func(packet.Packet, func(packet.Fate)){path.guarded(block), path.guarded(block)}
		path.Probe()
		go queues[stuck](packet.Packet{}, nil)
		<-entered
		go func() {
			defer close(probed)
			path.Probe()
		}()
		for !probeIsParked() {
			select {
			case <-probed:
				t.Fatalf("the probe passed while queue %d was stuck", stuck)
			case <-time.After(time.Millisecond):
			}
		}
		close(release)
		<-probed
		path.Close(t.Context(), func() {}, func() {})
	}
}

func probeIsParked() bool {
	stacks := make([]byte, 1<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		if strings.Contains(stack, "[sync.Mutex.Lock") && strings.Contains(stack, "(*DataPath).Probe(") {
			return true
		}
	}
	return false
}

package gateway

import (
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/supervisor"
	"postern/internal/supervisor/gateway/forward"
	"postern/rules"
)

// unprobed lists the locks that the watchdog's probe need not take, and why.
var unprobed = map[string]string{
	"gateway.server.adopting":         "only a reload or a repair waits for it",
	"supervisor.Supervisor.reloading": "only a reload waits for it",
	"supervisor.Supervisor.mu":        "it guards the status",
	"gateway.server.problemsMu":       "the watchdog takes it to report",
	"gateway.state.mu":                "a quarantine is in force before it is saved, and a slow disk must not close the segment",
	"gateway.sharing.mu":              "it guards the identifiers of kills that are in force already",
	"forward.Table.sweeping":          "only a sweep or a new taint waits for it",
	"session.taints.changing":         "only a new taint waits for it, and not on the packet queue",
	"session.taints.viewing":          "only a change of policy waits for it",
	"history.History.mu":              "whoever waits for it holds the log's lock",
	"relay.pipes.mu":                  "it guards spare pipes, for flows that have been judged",
}

// newGateway has one client with one live flow. It has no rules, queues or listeners, and no part in the kernel.
func newGateway(t *testing.T) *server {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	policy, err := rules.Load(rules.Input{Allow: []string{"203.0.113.0/24"}})
	check(err)
	folder, err := os.MkdirTemp("", "postern") // a socket's path must be short
	check(err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	s := newServer(Serve{
		Policy: policy, Interfaces: []string{"absent0"}, Control: filepath.Join(folder, "control"),
		Log: supervisor.Log{Path: os.DevNull}, Logger: slog.New(slog.DiscardHandler),
	})
	check(s.begin(func(audit.Entry) {}))
	s.segment.table = new(forward.Table)
	source := netip.MustParseAddr("10.77.0.5")
	client, _, err := s.roster.identify(net.HardwareAddr{2, 0, 0, 0, 0, 1}, source, true, nil)
	check(err)
	flow, d := client.Admit(client.Judge(client.About(judge.Direct, rules.Flow{Source: source, Address: netip.MustParseAddr("203.0.113.1"), Port: 443, Protocol: rules.TCP})))
	if flow == nil {
		t.Fatalf("refused: %+v", d)
	}
	t.Cleanup(func() {
		flow.Close()
		s.segment.table = nil
		s.stop(t.Context())
		check(s.Close(0))
	})
	return s
}

// lockFinder finds the locks in postern's types and their caches, private ones too, so that a new lock needs no new case.
type lockFinder struct {
	seen map[place]bool
	// locks is keyed by the type and the field.
	locks map[string][]sync.Locker
}

type place struct {
	at   unsafe.Pointer
	kind reflect.Type
}

func (f *lockFinder) walk(v reflect.Value, name string) {
	switch v.Kind() {
	case reflect.Pointer:
		f.walk(v.Elem(), name)
	case reflect.Slice:
		for i := range v.Len() {
			f.walk(v.Index(i), name)
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			f.walk(key, name)
			f.walk(value, name)
		}
	case reflect.Struct:
		if !v.CanAddr() || f.seen[place{v.Addr().UnsafePointer(), v.Type()}] {
			return
		}
		f.seen[place{v.Addr().UnsafePointer(), v.Type()}] = true
		f.walkStruct(v, name)
	}
}

func (f *lockFinder) walkStruct(v reflect.Value, name string) {
	kind := v.Type()
	switch from := kind.PkgPath(); {
	case kind == reflect.TypeFor[sync.Mutex]() || kind == reflect.TypeFor[sync.RWMutex]():
		lock, _ := reflect.NewAt(kind, v.Addr().UnsafePointer()).Interface().(sync.Locker)
		f.locks[name] = append(f.locks[name], lock)
	case from == "sync/atomic" && strings.HasPrefix(kind.Name(), "Pointer["):
		f.walk(reflect.NewAt(kind, v.Addr().UnsafePointer()).MethodByName("Load").Call(nil)[0], name)
	case strings.Contains(from, "golang-lru"):
		f.walk(v.FieldByName("lock"), name)
	case strings.HasPrefix(from, "postern/"):
		for field, value := range v.Fields() {
			f.walk(value, path.Base(from)+"."+kind.Name()+"."+field.Name)
		}
	}
}

// probeWaits runs the probe until it has either returned or is parked on a lock. finished is closed when it returns.
func probeWaits(s *server) (waits bool, finished <-chan struct{}) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.probe()
	}()
	for stacks := make([]byte, 1<<20); ; {
		select {
		case <-done:
			return false, done
		case <-time.After(time.Millisecond):
		}
		for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
			state, _, _ := strings.Cut(stack, "\n")
			if strings.Contains(state, "Mutex.") && strings.Contains(stack, "(*server).probe(") {
				return true, done
			}
		}
	}
}

func TestProbeWaitsForEveryLockThatADecisionNeeds(t *testing.T) {
	s := newGateway(t)
	finder := lockFinder{map[place]bool{}, map[string][]sync.Locker{}}
	finder.walk(reflect.ValueOf(s), "")
	// One of each way to be reached shows that the search is whole.
	for _, name := range append(slices.Collect(maps.Keys(unprobed)), "session.Flow.mu", "dnsguard.upstreams.mu", "dnsguard.cache.entries", "forward.Table.mu") {
		if finder.locks[name] == nil {
			t.Errorf("%s was not found", name)
		}
	}
	if waits, _ := probeWaits(s); waits {
		t.Fatal("the probe waits while no lock is held")
	}

	for _, name := range slices.Sorted(maps.Keys(finder.locks)) {
		t.Run(name, func(t *testing.T) {
			for _, lock := range finder.locks[name] {
				lock.Lock()
				waits, finished := probeWaits(s)
				lock.Unlock()
				<-finished
				if why, exempt := unprobed[name]; exempt && waits {
					t.Errorf("the probe waits for it, though %s", why)
				} else if !exempt && !waits {
					t.Error("the probe passes while it is held: have the probe take it, or list it in unprobed")
				}
			}
		})
	}
}

package forward

import (
	"maps"
	"time"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"

	"postern/internal/net/packet"
)

// A walk of the kernel's table visits every bucket, which takes milliseconds, and
// no flow can be cut meanwhile. So a sweep asks for each flow by its key if it can.
const (
	// fewFlows is about as many as can be asked for in the time of one walk.
	fewFlows = 256
	// walkInterval is how often the table is walked all the same, while there are flows.
	walkInterval = 10 * time.Second
	// lateVerdict is how long after its flow's end a verdict that was on its way may make an entry.
	lateVerdict = 3 * sweepInterval
)

// look returns the entries that bear the mark of a carried connection.
func (t *Table) look() ([]conntrack.Flow, error) {
	if entries, all := t.askForEach(); all {
		return entries, nil
	}
	began := time.Now()
	entries, err := t.kernel.DumpFilter(conntrack.NewFilter().Mark(t.marks.Of(packet.Forward)).MarkMask(t.marks.CarriedMask()), nil)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.walked = began
	}
	return entries, err
}

// remove takes a flow out of the table. The caller holds t.mu.
func (t *Table) remove(k key, f *flow) {
	delete(t.flows, k)
	if !f.plain() {
		t.doubt()
	}
}

// doubt has the next few sweeps walk. The caller holds t.mu.
func (t *Table) doubt() { t.doubtUntil = time.Now().Add(lateVerdict) }

// askForEach reports whether it can be sure to have them all.
func (t *Table) askForEach() (entries []conntrack.Flow, all bool) {
	t.mu.Lock()
	if len(t.flows) > fewFlows || t.walked.Before(t.doubtUntil) || len(t.flows) > 0 && time.Since(t.walked) > walkInterval {
		t.mu.Unlock()
		return nil, false
	}
	flows := maps.Clone(t.flows)
	t.mu.Unlock()
	for k, f := range flows {
		entry, err := f.find(t.kernel, k)
		switch {
		case gone(err) != nil, !f.plain():
			return nil, false
		case err == nil && entry.Mark&t.marks.CarriedMask() == t.marks.Of(packet.Forward):
			entries = append(entries, entry)
		}
	}
	return entries, true
}

// find asks the kernel for the entry with the flow's addresses and ports.
func (f *flow) find(kernel tracker, k key) (entry conntrack.Flow, err error) {
	if k.protocol != packet.TCP && k.protocol != packet.UDP {
		return entry, unix.ENOENT
	}
	entry, err = kernel.Get(conntrack.NewFlow(uint8(k.protocol), 0, k.source.Addr(), k.destination.Addr(), k.source.Port(), k.destination.Port(), 0, 0))
	if err == nil && carried(entry) && entry.TupleOrig.IP.SourceAddress == k.source.Addr() {
		f.found.Store(true)
	}
	return entry, err
}

// plain is true if the flow's one verdict has made its one entry, so that it can have no other.
func (f *flow) plain() bool { return f.found.Load() && !f.manifold.Load() }

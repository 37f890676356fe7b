// Package shared keeps several gateways' kills, approvals and taints the same, through etcd. It
// must never lose an entry: one ends only when someone who knew of it has said so by its identifier.
// So a kill beats a release that did not see it, and nodes that were apart merge in any order.
package shared

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

// Kind is what an entry says of its client.
type Kind string

// The kinds.
const (
	Kill     Kind = "kill"
	Approval Kind = "approval"
	Taint    Kind = "taint"
)

// Entry never changes. Its JSON is a stored format.
type Entry struct {
	ID        string       `json:"id"`
	Kind      Kind         `json:"kind"`
	Time      time.Time    `json:"time"`
	MAC       string       `json:"mac,omitempty"`
	Addresses []netip.Addr `json:"addresses"`
	Rule      string       `json:"rule"`
	Reason    string       `json:"reason,omitempty"`
	Taint     string       `json:"taint,omitempty"`
	Spares    string       `json:"spares,omitempty"`
	Approved  Approved     `json:"approved,omitzero"`
}

// Approved is what an approval covers.
type Approved struct {
	Name     string     `json:"name,omitempty"`
	Address  netip.Addr `json:"address,omitzero"`
	Port     uint16     `json:"port,omitempty"`
	Protocol uint8      `json:"protocol"`
	Method   string     `json:"method,omitempty"`
	Path     string     `json:"path,omitempty"`
}

// Known is what a node keeps on its own disk.
type Known struct {
	// Synced says that it has once had all that etcd had.
	Synced  bool    `json:"synced"`
	Entries []Entry `json:"entries"`
	// Ended holds the endings that etcd has not taken yet.
	Ended []string `json:"ended,omitempty"`
}

// Node is the gateway that a store keeps in step. Its methods are called one at a time, and must not call the store.
type Node interface {
	Begin(Entry)
	End(Entry)
	// Leased says whether the others wait for this node before they let a tainting answer pass.
	Leased(bool)
	// Settle returns when all that the node has been told is carried out. It alone may call the store, and be called at any time.
	Settle() error
}

// item is all that is known under one identifier.
type item struct {
	// entry is nil once it has ended, which it did at ended.
	entry *Entry
	ended time.Time
	// revision is when etcd took its latest state, and zero until it has.
	revision int64
	// spread says that every node has been seen to know of it.
	spread bool
}

// Store is safe for concurrent use. Only Spread waits for etcd.
type Store struct {
	etcd         *etcd
	prefix, self string
	node         Node
	wake         chan struct{}
	synced       chan struct{}
	tried        chan struct{}
	markTried    func()
	stop         func()

	mu     sync.Mutex
	items  map[string]*item
	unsent map[string]bool
	// nodes holds, for each that has a lease, the revision up to which it knows every taint. knows is this one's.
	nodes       map[string]int64
	knows, told int64
	lease       lease
	// news is closed, and made anew, whenever etcd has said something.
	news    chan struct{}
	problem error
}

var errNotYet = errors.New("etcd has not answered yet")

// New checks the settings. It sends nothing.
func New(c Config) (*Store, error) {
	e, err := dial(c)
	return &Store{
		etcd: e, prefix: "/" + strings.Trim(c.Prefix, "/ ") + "/v1/", wake: make(chan struct{}, 1), synced: make(chan struct{}), stop: func() {},
		items: map[string]*item{}, unsent: map[string]bool{}, news: make(chan struct{}), problem: errNotYet,
	}, err
}

// Start tells the node what it knew before, and keeps it in step until Close.
func (s *Store) Start(self string, known Known, node Node) {
	s.self, s.node, s.tried = self, node, make(chan struct{})
	s.markTried = sync.OnceFunc(func() { close(s.tried) })
	node.Leased(false)
	s.End(known.Ended...)
	for _, e := range known.Entries {
		s.Add(e)
	}
	if known.Synced {
		close(s.synced)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.run(ctx) })
	s.stop = func() {
		cancel()
		running.Wait()
	}
}

// Close sends what it can of the rest, and gives the lease up. The node must serve nobody any more.
func (s *Store) Close() { s.stop() }

// Synced is closed once the node has had all that etcd had, in this life or an earlier one.
func (s *Store) Synced() <-chan struct{} { return s.synced }

// Tried is closed once the node has synced in this life, or each member has failed it.
func (s *Store) Tried() <-chan struct{} { return s.tried }

// Problem says why the node may not know what the others do.
func (s *Store) Problem() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.problem
}

// Add puts an entry in force here at once, and everywhere soon.
func (s *Store) Add(e Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.begin(e) {
		s.send(e.ID)
	}
}

// End does the same for the end of entries.
func (s *Store) End(ids ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		if s.end(id, time.Now()) {
			s.send(id)
		}
	}
}

func (s *Store) begin(e Entry) (isNew bool) {
	if s.items[e.ID] != nil {
		return false
	}
	s.items[e.ID] = &item{entry: &e}
	s.node.Begin(e)
	return true
}

func (s *Store) end(id string, at time.Time) (isNew bool) {
	before := s.items[id]
	if before != nil && before.entry == nil {
		return false
	}
	s.items[id] = &item{ended: at}
	if before != nil {
		s.node.End(*before.entry)
	}
	return true
}

func (s *Store) send(id string) {
	s.unsent[id] = true
	s.rouse()
}

func (s *Store) rouse() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Known copies what holds.
func (s *Store) Known() Known {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := Known{Synced: s.hasSynced(), Entries: []Entry{}}
	for _, id := range slices.Sorted(maps.Keys(s.items)) {
		if it := s.items[id]; it.entry != nil {
			known.Entries = append(known.Entries, *it.entry)
		} else if it.revision == 0 {
			known.Ended = append(known.Ended, id)
		}
	}
	return known
}

func (s *Store) hasSynced() bool {
	select {
	case <-s.synced:
		return true
	default:
		return false
	}
}

// Spread reports whether every node that holds a lease knows of a taint. If not, it may once news is closed.
func (s *Store) Spread(id string) (known bool, news <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	it := s.items[id]
	if it == nil || it.entry == nil { // an operator has cleared it
		return true, nil
	}
	if !it.spread && it.revision != 0 {
		it.spread = true
		for node, knows := range s.nodes {
			it.spread = it.spread && (knows >= it.revision || node == s.self)
		}
	}
	return it.spread, s.news
}

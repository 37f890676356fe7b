package shared

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"postern/internal/plain"
)

const (
	// A node trusts its lease for leaseMargin less than etcd does, and renews it every heartbeat.
	leaseSeconds = 5
	leaseMargin  = time.Second
	heartbeat    = 500 * time.Millisecond
	retryAfter   = 100 * time.Millisecond
	// maxBatch keeps a transaction within the 128 operations that etcd takes.
	maxBatch = 60
	// endingsKept is how long a node may be away, and not bring back what has ended since.
	endingsKept = 30 * 24 * time.Hour

	entriesFolder = "entries/"
	endedFolder   = "ended/"
	nodesFolder   = "nodes/"
)

// lease is the node's. Only its holder is waited for.
type lease struct {
	id    int64
	until time.Time
	timer *time.Timer
	held  bool
}

// run follows one member after another.
func (s *Store) run(ctx context.Context) {
	for turn := 0; ; turn++ {
		member := s.etcd.members[turn%len(s.etcd.members)]
		err := s.follow(ctx, member)
		if ctx.Err() != nil {
			s.leave(context.WithoutCancel(ctx), member)
			return
		}
		s.mu.Lock()
		s.problem = fmt.Errorf("etcd cannot be reached: %w", err)
		s.mu.Unlock()
		if turn+1 >= len(s.etcd.members) {
			s.markTried()
		}
		s.etcd.client.CloseIdleConnections()
		select {
		case <-ctx.Done():
		case <-time.After(retryAfter):
		}
	}
}

func (s *Store) leave(ctx context.Context, member string) {
	s.mu.Lock()
	if s.lease.timer != nil {
		s.lease.timer.Stop()
	}
	reachable := s.problem == nil
	s.mu.Unlock()
	if reachable && s.push(ctx, member) == nil { // or else it is on the disk, and the lease runs out
		_, _ = s.etcd.call(ctx, member, "lease/revoke", request{Lease: s.lease.id})
	}
	s.etcd.client.CloseIdleConnections()
}

// follow returns when the member fails. The node's key is in place before it reads
// the rest, so any taint is either among that or is not taken to have spread without it.
func (s *Store) follow(ctx context.Context, member string) error {
	until, err := s.renew(ctx, member)
	if errors.Is(err, errNoLease) {
		until = time.Now().Add(leaseSeconds*time.Second - leaseMargin)
		var granted reply
		granted, err = s.etcd.call(ctx, member, "lease/grant", request{Seconds: leaseSeconds})
		s.lease.id = granted.Lease
	}
	if err == nil {
		_, err = s.etcd.call(ctx, member, "kv/txn", request{Operations: []operation{s.announcement(0)}})
	}
	if err != nil {
		return err
	}
	all := pair{Key: []byte(s.prefix), End: []byte(strings.TrimSuffix(s.prefix, "/") + "0")}
	listing, err := s.etcd.call(ctx, member, "kv/range", request{pair: &all})
	if err != nil {
		return err
	}
	s.merge(listing)
	s.extend(until)
	s.markTried()

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		all.From = listing.Header.Revision + 1
		return errors.Join(s.etcd.stream(ctx, member, "watch", request{Watch: &all}, s.hear), errors.New("the watch has ended"))
	})
	tasks.Go(func() error {
		for {
			if err := s.push(ctx, member); err != nil {
				return err
			}
			select {
			case <-ctx.Done():
				return nil
			case <-s.wake:
			}
		}
	})
	tasks.Go(func() error {
		for beats := time.Tick(heartbeat); ; {
			select {
			case <-ctx.Done():
				return nil
			case <-beats:
			}
			until, err := s.renew(ctx, member)
			if err != nil {
				return err
			}
			s.extend(until)
		}
	})
	return tasks.Wait()
}

var errNoLease = errors.New("the lease has run out")

func (s *Store) renew(ctx context.Context, member string) (until time.Time, err error) {
	if s.lease.id == 0 {
		return until, errNoLease
	}
	asked := time.Now()
	renewed, err := s.etcd.call(ctx, member, "lease/keepalive", request{Lease: s.lease.id})
	if err == nil && renewed.Seconds <= 0 {
		err = errNoLease
		s.extend(asked)
	}
	return asked.Add(time.Duration(renewed.Seconds)*time.Second - leaseMargin), err
}

// extend tells the node if that changes whether it holds its lease, now or when the time has come.
func (s *Store) extend(until time.Time) {
	check := func() {
		if held := time.Now().Before(s.lease.until); held != s.lease.held {
			s.lease.held = held
			s.node.Leased(held)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lease.timer != nil {
		s.lease.timer.Stop()
	}
	s.lease.until, s.lease.timer = until, time.AfterFunc(time.Until(until), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		check()
	})
	check()
	if s.lease.held && !s.hasSynced() {
		close(s.synced)
	}
}

// merge takes in all that etcd has, and marks for sending whatever that lacks.
func (s *Store) merge(listing reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nodes, s.problem = map[string]int64{}, nil
	for _, it := range s.items {
		it.revision = 0
	}
	for _, p := range listing.Pairs { // the endings sort first
		s.take(event{Pair: p})
	}
	for id, it := range s.items {
		if it.revision == 0 || it.isStale() {
			s.unsent[id] = true
		}
	}
	s.knows, s.told = listing.Header.Revision, 0
	s.tell()
}

func (it *item) isStale() bool { return it.entry == nil && time.Since(it.ended) > endingsKept }

func (s *Store) hear(r reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range r.Events {
		s.take(e)
	}
	s.tell()
}

func (s *Store) tell() {
	close(s.news)
	s.news = make(chan struct{})
}

func (s *Store) take(e event) {
	folder, id, _ := strings.Cut(strings.TrimPrefix(string(e.Pair.Key), s.prefix), "/")
	var err error
	switch folder + "/" {
	case nodesFolder:
		s.nodes[id], _ = strconv.ParseInt(string(e.Pair.Value), 10, 64) // what cannot be read knows nothing
		if e.Type == "DELETE" {
			delete(s.nodes, id)
		}
	case endedFolder:
		var at time.Time
		if e.Type == "DELETE" {
			return
		}
		if err = at.UnmarshalText(e.Pair.Value); err == nil {
			s.end(id, at)
			s.items[id].revision = e.Pair.Created
		}
	case entriesFolder:
		var entry Entry
		if e.Type == "DELETE" {
			return
		}
		if err = json.Unmarshal(e.Pair.Value, &entry); err == nil {
			entry.ID = id
			s.takeEntry(entry, e.Pair.Created)
		}
	}
	if err != nil {
		s.problem = fmt.Errorf("the key %s in etcd cannot be read: %w: delete it, and start again", plain.Text(plain.Clip(string(e.Pair.Key), 200)), err)
	}
}

func (s *Store) takeEntry(entry Entry, revision int64) {
	s.begin(entry)
	if it := s.items[entry.ID]; it.entry != nil {
		it.revision = revision
	} else { // a node that had not heard of its end has put it back
		s.send(entry.ID)
	}
	if entry.Kind == Taint {
		s.knows = max(s.knows, revision)
		s.rouse()
	}
}

func (s *Store) key(folder, id string) []byte { return []byte(s.prefix + folder + id) }

func (s *Store) announcement(knows int64) operation {
	return operation{Put: &pair{Key: s.key(nodesFolder, s.self), Value: strconv.AppendInt(nil, knows, 10), Lease: s.lease.id}}
}

// push sends all that is waiting. After a failure, the next merge finds out what is still to be sent.
func (s *Store) push(ctx context.Context, member string) error {
	for {
		s.mu.Lock()
		knows, isNews := s.knows, s.told < s.knows
		s.mu.Unlock()
		if isNews && s.node.Settle() != nil { // the node reports that, and the others must go on waiting for it
			knows = 0
			time.AfterFunc(time.Second, s.rouse)
		}
		batch := s.batch(knows)
		if batch == nil {
			return nil
		}
		if _, err := s.etcd.call(context.WithoutCancel(ctx), member, "kv/txn", request{Operations: batch}); err != nil {
			return err
		}
	}
}

func (s *Store) batch(knows int64) (batch []operation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.told < knows {
		batch, s.told = append(batch, s.announcement(knows)), knows
	}
	for id := range s.unsent {
		if len(batch) >= 2*maxBatch {
			break
		}
		delete(s.unsent, id)
		entry, ending := pair{Key: s.key(entriesFolder, id)}, pair{Key: s.key(endedFolder, id)}
		switch it := s.items[id]; {
		case it.entry != nil:
			entry.Value, _ = json.Marshal(it.entry) // no field can fail
			batch = append(batch, operation{Put: &entry})
		case it.isStale():
			delete(s.items, id)
			batch = append(batch, operation{Delete: &entry}, operation{Delete: &ending})
		default:
			ending.Value, _ = it.ended.UTC().MarshalText()
			batch = append(batch, operation{Delete: &entry}, operation{Put: &ending})
		}
	}
	return batch
}

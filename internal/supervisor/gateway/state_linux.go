package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"postern/internal/session"
	"postern/internal/supervisor"
	"postern/internal/supervisor/gateway/shared"
	"postern/rules"
)

const (
	stateVersion = 1
	stateFile    = "state.json"
)

// storedState is the content of the state file.
type storedState struct {
	Version     int            `json:"version"`
	Quarantined []storedClient `json:"quarantined"`
	Tainted     []storedTaints `json:"tainted,omitempty"`
	// Shared is there with --etcd.
	Shared *shared.Known `json:"shared,omitempty"`
}

type storedClient struct {
	MAC       string       `json:"mac,omitempty"`
	Addresses []netip.Addr `json:"addresses"`
	Rule      string       `json:"rule"`
	Reason    rules.Reason `json:"reason"`
}

type storedTaints struct {
	MAC       string          `json:"mac,omitempty"`
	Addresses []netip.Addr    `json:"addresses"`
	Taints    []session.Taint `json:"taints"`
}

// state keeps quarantines and taints across restarts. The zero value keeps nothing.
type state struct {
	mu     sync.Mutex
	folder *os.File
	// opened says that all that was stored has been read, and so may be replaced.
	opened bool
	// known is what was read of the shared state, and sharing gives what is to be written.
	known   *shared.Known
	sharing func() *shared.Known
	// stale says that the file is behind, and wake that it has just become so.
	stale atomic.Bool
	wake  chan struct{}
}

// changed has the file saved soon.
func (s *state) changed() {
	s.stale.Store(true)
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *state) saveIfStale(members func() []supervisor.Member) error {
	if !s.stale.Load() {
		return nil
	}
	return s.save(members)
}

// open locks the folder, and quarantines the clients that it lists. A file that
// cannot be understood is an error, since passing over it would release them.
func (s *state) open(path string, r *roster) (err error) {
	if err = os.MkdirAll(path, 0o700); err == nil {
		s.folder, err = os.Open(path)
	}
	if err == nil {
		err = unix.Access(path, unix.W_OK)
	}
	if err != nil {
		return fmt.Errorf("cannot use %s for state: %w: name a folder of yours with --state", path, err)
	}
	if err := unix.Flock(int(s.folder.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return fmt.Errorf("another postern keeps its state in %s: give each its own --state", path)
	}
	file := filepath.Join(path, stateFile)
	content, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		s.known, err = r.restore(content)
	}
	if err != nil {
		return fmt.Errorf("cannot read %s: %w: mend it, or remove it to release every client", file, err)
	}
	return nil
}

func (r *roster) restore(content []byte) (*shared.Known, error) {
	var stored storedState
	if err := json.Unmarshal(content, &stored); err != nil {
		return nil, err
	}
	if stored.Version != stateVersion {
		return nil, fmt.Errorf("this release does not know state version %d", stored.Version)
	}
	for _, q := range stored.Quarantined {
		client, err := r.recall(q.MAC, q.Addresses)
		if err != nil {
			return nil, err
		}
		client.Quarantine(rules.Decision{Verdict: rules.Kill, Rule: q.Rule, Reason: q.Reason})
	}
	for _, holder := range stored.Tainted {
		client, err := r.recall(holder.MAC, holder.Addresses)
		if err != nil {
			return nil, err
		}
		for _, t := range holder.Taints {
			client.Taint(t)
		}
	}
	return stored.Shared, nil
}

// save replaces the file in one step, and returns when it is on the disk.
func (s *state) save(members func() []supervisor.Member) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.folder == nil {
		return nil
	}
	s.stale.Store(false)
	stored := storedState{Version: stateVersion, Quarantined: []storedClient{}}
	for _, m := range members() {
		if e := m.Session.Killed(); e != nil {
			stored.Quarantined = append(stored.Quarantined, storedClient{m.MAC.String(), m.Addresses, e.Rule, e.Reason})
		}
		if taints := m.Session.Taints(); taints != nil {
			stored.Tainted = append(stored.Tainted, storedTaints{m.MAC.String(), m.Addresses, taints})
		}
	}
	slices.SortFunc(stored.Quarantined, func(a, b storedClient) int { return strings.Compare(a.MAC, b.MAC) })
	if s.sharing != nil {
		stored.Shared = s.sharing()
	}
	content, err := json.Marshal(stored)
	if err == nil {
		err = s.write(stateFile, content)
	}
	if err != nil {
		s.stale.Store(true)
		return fmt.Errorf("a quarantine or a taint would not survive a restart: %w", err)
	}
	return nil
}

// write needs the lock.
func (s *state) write(name string, content []byte) error {
	if s.folder == nil {
		return nil
	}
	path := filepath.Join(s.folder.Name(), name)
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(content, '\n'))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return errors.Join(os.Rename(path+".new", path), s.folder.Sync())
}

// close makes further saves do nothing.
func (s *state) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.folder.Close()
	s.folder = nil
}

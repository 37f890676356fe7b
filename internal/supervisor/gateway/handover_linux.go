package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"postern/internal/session"
)

const (
	handoverVersion = 1
	handoverFile    = "sessions.json"
)

// handover is what one supervisor leaves to the next, besides quarantine.
type handover struct {
	Version int `json:"version"`
	// Whole says that it was written at a clean stop, and so has every pin.
	Whole bool `json:"whole"`
	// PinsLostUntil is when the last answer expires that no supervisor knows of.
	PinsLostUntil time.Time    `json:"pins_lost_until,omitzero"`
	Clients       []keptClient `json:"clients"`
}

type keptClient struct {
	MAC       string       `json:"mac,omitempty"`
	Addresses []netip.Addr `json:"addresses"`
	session.Stored
}

// takeOver gives the clients their pins and budgets back. succeeds says that another gateway has had the segment.
func (s *server) takeOver(succeeds bool) error {
	file := filepath.Join(s.state.folder.Name(), handoverFile)
	left := handover{Version: handoverVersion, Whole: !succeeds}
	content, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(content, &left)
	}
	if err == nil && left.Version != handoverVersion {
		err = fmt.Errorf("this release does not know version %d", left.Version)
	}
	for i := 0; err == nil && i < len(left.Clients); i++ {
		var client *session.Session
		if client, err = s.roster.recall(left.Clients[i].MAC, left.Clients[i].Addresses); err == nil {
			err = client.Restore(left.Clients[i].Stored)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot read %s: %w: remove it, which gives every client new budgets", file, err)
	}
	s.near.losePins(left.PinsLostUntil)
	if !left.Whole {
		s.near.losePins(time.Now().Add(session.PinLifetime))
	}
	return s.handOver(false)
}

// handOver writes the budgets down and, at the end, the pins too.
func (s *server) handOver(whole bool) error {
	h := handover{Version: handoverVersion, Whole: whole, PinsLostUntil: s.near.pinsLostUntil(), Clients: []keptClient{}}
	for _, m := range s.Members() {
		if stored := m.Session.Store(whole); stored.Pins != nil || stored.StandIns != nil || stored.Budgets != nil {
			h.Clients = append(h.Clients, keptClient{m.MAC.String(), m.Addresses, stored})
		}
	}
	content, err := json.Marshal(h)
	if err == nil {
		s.state.mu.Lock()
		defer s.state.mu.Unlock()
		err = s.state.write(handoverFile, content)
	}
	if err != nil {
		return fmt.Errorf("pins and budgets would not survive a restart: %w", err)
	}
	return nil
}

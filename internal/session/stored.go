package session

import (
	"net/netip"
	"time"

	"postern/internal/lang/budget"
	"postern/rules"
)

// PinLifetime is the longest that a pin lasts, since the resolver gives no TTL above an hour.
const PinLifetime = time.Hour + pinGrace

// Stored is what a session hands on to the next supervisor: what its client was told, and what it has spent.
type Stored struct {
	// Pins begins with the name that was looked up longest ago.
	Pins     []storedPin    `json:"pins,omitempty"`
	StandIns []string       `json:"stand_ins,omitempty"`
	Budgets  *budget.Stored `json:"budgets,omitempty"`
}

type storedPin struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	Expires time.Time  `json:"expires"`
}

// Store copies the session's budgets and, if asked, the answers that its client may still hold.
func (s *Session) Store(answers bool) (stored Stored) {
	if answers {
		stored.Pins, stored.StandIns = s.pins.store(), s.standIns.store()
		for _, f := range s.Flows() { // a flow can outlive its pin, and its client will go on with it
			if f.Name.IsValid() && !f.Unpinned && f.Address.IsValid() {
				stored.Pins = append(stored.Pins, storedPin{f.Name.String(), f.Address, time.Now().Add(pinGrace)})
			}
		}
	}
	if stored.Pins != nil || !s.ledger.Blank() { // with the names that it has seen, which cost nothing again
		stored.Budgets = s.ledger.Store()
	}
	return stored
}

// Restore gives a new session what an earlier one has stored.
func (s *Session) Restore(stored Stored) error {
	for _, p := range stored.Pins {
		name, err := rules.ParseName(p.Name)
		if err != nil {
			return err
		}
		if p.Address.IsValid() && time.Now().Before(p.Expires) {
			s.pins.add(name, pin{p.Address, p.Expires})
		}
	}
	for _, text := range stored.StandIns {
		name, err := rules.ParseName(text)
		if err != nil {
			return err
		}
		s.StandIn(name)
	}
	if stored.Budgets == nil {
		return nil
	}
	return s.ledger.Restore(stored.Budgets)
}

func (p *pins) store() (stored []storedPin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for _, name := range p.byName.Keys() {
		list, _ := p.byName.Peek(name)
		for _, pin := range list {
			if now.Before(pin.expires) {
				stored = append(stored, storedPin{name.String(), pin.address, pin.expires})
			}
		}
	}
	return stored
}

// store lists the names in the order of their addresses, which is the order in which a new session gives them out.
func (t *standIns) store() (stored []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, name := range t.names {
		stored = append(stored, name.String())
	}
	return stored
}

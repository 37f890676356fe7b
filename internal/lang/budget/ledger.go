package budget

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"sync"
	"time"
)

// Forever is the window of a limit that covers a whole session.
const Forever time.Duration = math.MaxInt64

// Ledger holds one session's spending. It is safe for concurrent use.
type Ledger struct {
	window time.Duration

	mu sync.Mutex
	// key is secret, so that a client cannot find a new name that passes for an old one.
	key      [16]byte
	accounts map[string]*account
	tunnels  tunnels
}

// NewLedger makes a ledger in which limits with no window of their own have this one.
func NewLedger(window time.Duration) *Ledger {
	l := &Ledger{window: window, accounts: map[string]*account{}, tunnels: tunnels{domains: map[string]*domain{}}}
	_, _ = rand.Read(l.key[:]) // never fails
	return l
}

// hash stands for texts that hold no space. Unlike one of hash/maphash, it can outlast the process.
func (l *Ledger) hash(texts ...string) uint64 {
	input := append(make([]byte, 0, 320), l.key[:]...)
	for _, text := range texts {
		input = append(append(input, text...), ' ')
	}
	sum := sha256.Sum256(input)
	return binary.BigEndian.Uint64(sum[:])
}

// Cost is what one lookup, flow, request or datagram takes.
type Cost struct {
	Bytes int64
	// Request counts one request, and Flow one new flow, which is open until it is moved to no limits.
	Request, Flow bool
	Name          string
	Disclosure    Disclosure
}

// Overrun says what has run out. The zero Overrun is none.
type Overrun struct {
	Limit    *Limit
	Resource Resource
	// Tunnelling says that it is no limit, but a domain's allowance.
	Tunnelling bool
}

// worse prefers a limit that kills.
func (o Overrun) worse(other Overrun) Overrun {
	if o.Limit == nil || other.Limit != nil && other.Limit.Kill && !o.Limit.Kill {
		return other
	}
	return o
}

// Spend charges every limit and the domain's allowance or, if one has no room, none.
// Once the bytes are gone there is room for nothing, since nothing could be sent.
func (l *Ledger) Spend(limits []*Limit, c Cost) Overrun { return l.weigh(limits, c, true) }

// Lacks says what Spend would, and charges nothing.
func (l *Ledger) Lacks(limits []*Limit, c Cost) Overrun { return l.weigh(limits, c, false) }

func (l *Ledger) weigh(limits []*Limit, c Cost, pay bool) (over Overrun) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	quoted, fits := l.quote(now, c.Disclosure)
	if !fits {
		return Overrun{Tunnelling: true}
	}
	var name uint64
	if c.Name != "" && len(limits) > 0 {
		name = l.hash(c.Name)
	}
	for _, limit := range limits {
		a := l.account(limit)
		for r, short := range [resources]bool{
			Bytes:     a.left(now, Bytes) < max(1, c.Bytes),
			Requests:  c.Request && a.left(now, Requests) < 1,
			Flows:     c.Flow && a.left(now, Flows) < 1,
			OpenFlows: c.Flow && a.open >= limit.Most[OpenFlows],
			Names:     c.Name != "" && !a.hasRoomFor(now, name),
		} {
			if short && limit.Most[r] > 0 {
				over = over.worse(Overrun{Limit: limit, Resource: Resource(r)})
			}
		}
	}
	if over.Limit != nil || !pay {
		return over
	}
	l.tunnels.pay(now, quoted)
	for _, limit := range limits {
		a := l.account(limit)
		a.add(now, Bytes, c.Bytes)
		if c.Request {
			a.add(now, Requests, 1)
		}
		if c.Flow {
			a.add(now, Flows, 1)
			a.open++
		}
		if c.Name != "" && limit.Most[Names] > 0 {
			a.names[name] = now
		}
	}
	return over
}

// Take charges as many of n bytes as every limit has room for, and says why if that is not all.
func (l *Ledger) Take(limits []*Limit, n int64) (granted int64, over Overrun) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, granted := time.Now(), n
	for _, limit := range limits {
		switch left := l.account(limit).left(now, Bytes); {
		case left < granted:
			granted, over = left, Overrun{Limit: limit, Resource: Bytes}
		case left == granted && left < n:
			over = over.worse(Overrun{Limit: limit, Resource: Bytes})
		}
	}
	for _, limit := range limits {
		l.account(limit).add(now, Bytes, granted)
	}
	return granted, over
}

// Move counts an open flow against other limits, whether or not they have room.
func (l *Ledger) Move(from, to []*Limit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, limit := range from {
		l.accounts[limit.Name].open--
	}
	for _, limit := range to {
		l.account(limit).open++
	}
}

// Blank reports whether nothing that was spent still counts, so that a new ledger would be no different.
func (l *Ledger) Blank() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for _, a := range l.accounts {
		if !a.blank(now) {
			return false
		}
	}
	l.tunnels.expire(now)
	return len(l.tunnels.domains) == 0
}

func (l *Ledger) account(limit *Limit) *account {
	a := l.accounts[limit.Name]
	if a == nil {
		a = &account{names: map[uint64]time.Time{}}
		l.accounts[limit.Name] = a
	}
	a.most, a.window = limit.Most, cmp.Or(limit.Window, l.window)
	return a
}

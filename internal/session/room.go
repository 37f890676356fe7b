package session

import (
	"container/list"
	"runtime"
	"time"
)

// Standing says whether a flow gives up its place when its session runs short of room.
// A flow that does is only forgotten: its client's next packet is judged anew.
type Standing uint8

// The standings.
const (
	// Tentative flows are unanswered SYNs and pings, and single exchanges of datagrams.
	Tentative Standing = iota
	// Lasting flows are exchanges of datagrams that have gone on, though nobody can tell for how long they will.
	Lasting
	// Firm flows keep their places. Each flow begins so.
	Firm
)

// leavingPatience is how long a new flow waits for the socket of one that has given way. It may hold up the packet queue.
var leavingPatience = 250 * time.Millisecond

// queues holds the flows that would give way, the next at the front: those with a socket by their standing, and then those without.
type queues [2 * Firm]list.List

type yielder struct {
	flow    *Flow
	giveWay func()
}

// Stand sets the flow's standing, and puts it behind all others that have the same. When its turn has come,
// it is Firm again and giveWay is called, which must not block. That should soon have the flow closed, or stand Firm after all.
func (f *Flow) Stand(standing Standing, giveWay func()) {
	s := f.session
	s.mu.Lock()
	defer s.mu.Unlock()
	f.standFirm()
	if _, open := s.flows[f]; !open {
		return
	}
	if standing == Firm {
		if f.leaving {
			f.leaving = false
			s.leaving.Add(-1)
		}
		return
	}
	f.queue = &s.yielding[standing]
	if f.sockets == 0 {
		f.queue = &s.yielding[Firm+standing]
	}
	f.place = f.queue.PushBack(yielder{f, giveWay})
}

// standFirm needs the session's lock.
func (f *Flow) standFirm() {
	if f.queue != nil {
		f.queue.Remove(f.place)
		f.queue, f.place = nil, nil
	}
}

// makeRoom keeps the flows that would give way from outnumbering the places, or the descriptors, that are free.
func (s *Session) makeRoom(sockets int) {
	for range 2 { // a relayed flow takes two places
		giveWay := s.nextToYield(sockets)
		if giveWay == nil {
			break
		}
		giveWay()
		runtime.Gosched() // which is mostly enough for that flow to go
	}
	// A burst can outrun the flows that have given way, and is then not short of room but of time.
	for s.leaving.Load() > 0 && s.reservable() < sockets && time.Since(*s.lastLeft.Load()) < leavingPatience {
		time.Sleep(time.Millisecond)
	}
}

func (s *Session) nextToYield(sockets int) (giveWay func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue := crowding(s.yielding[:], maxSockets-len(s.flows))
	if queue == nil && sockets > 0 {
		queue = crowding(s.yielding[:Firm], s.reservable())
	}
	if queue == nil {
		return nil
	}
	next, _ := queue.Front().Value.(yielder)
	next.flow.standFirm()
	if next.flow.sockets > 0 && !next.flow.leaving {
		next.flow.leaving = true
		s.lastLeft.Store(new(time.Now()))
		s.leaving.Add(1)
	}
	return next.giveWay
}

// crowding is nil unless the queues hold more than is free. It gives the longest,
// so that a flood of one kind does not push out a few of another.
func crowding(all []list.List, free int) *list.List {
	longest, total := &all[0], 0
	for i := range all {
		total += all[i].Len()
		if all[i].Len() > longest.Len() {
			longest = &all[i]
		}
	}
	if total <= max(free, 1) {
		return nil
	}
	return longest
}

package session

import (
	"slices"
	"testing"
	"time"
)

func TestFloodOfTentativeFlowsPushesOutOnlyItsOwnOldest(t *testing.T) {
	s, _ := start(t, "")
	s.config.Descriptors = &Descriptors{free: 100, held: map[*Session]int{}}
	open := func(standing Standing, forwarded bool) *Flow {
		f, d := s.Open(Event{Forwarded: forwarded})
		if f == nil {
			t.Fatalf("refused: %+v", d)
		}
		f.Stand(standing, f.Close)
		return f
	}
	over := func(f *Flow) bool { return f.Context().Err() != nil }
	kept := []*Flow{open(Firm, false), open(Lasting, false), open(Tentative, true)}
	busy := open(Tentative, false)
	var flood []*Flow
	for range 1000 {
		flood = append(flood, open(Tentative, false))
		busy.Stand(Tentative, busy.Close)
	}
	if slices.ContainsFunc(append(kept, busy), over) || !over(flood[900]) || slices.ContainsFunc(flood[960:], over) {
		t.Error("the wrong flows gave way")
	}
	for range 95 { // firm flows can have nearly all
		open(Firm, false)
	}
	for range 2 * maxSockets {
		open(Tentative, true)
	}
	if !over(kept[2]) || over(kept[0]) {
		t.Error("forwarded flows made no room for each other")
	}
}

func TestBurstWaitsForFlowsThatAreSlowToGo(t *testing.T) {
	defer func(usual time.Duration) { leavingPatience = usual }(leavingPatience)
	leavingPatience = time.Minute
	s, _ := start(t, "")
	s.config.Descriptors = &Descriptors{free: 10, held: map[*Session]int{}}
	for n := range 50 {
		f, d := s.Open(Event{})
		if f == nil {
			t.Fatalf("flow %d was refused: %+v", n, d)
		}
		f.Stand(Tentative, func() { time.AfterFunc(10*time.Millisecond, f.Close) })
	}

	leavingPatience = time.Millisecond
	for range 20 {
		f, _ := s.Open(Event{})
		if f == nil {
			return
		}
		f.Stand(Tentative, func() {})
	}
	t.Error("flows that never went made room")
}

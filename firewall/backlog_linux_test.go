package firewall

import (
	"testing"
	"time"

	"postern/internal/net/packet"
)

func TestJudgeRestsOnlyFromAFloodInCompany(t *testing.T) {
	b := backlog{lines: map[sender]*line{}}
	send := func(from byte, packets int) {
		for range packets {
			if !b.add(waiting{Packet: packet.Packet{MAC: [6]byte{2, from}}}) {
				t.Fatal("no room")
			}
		}
	}
	rests := func(when string, since, worked, want time.Duration) {
		t.Helper()
		now := b.changed.Add(since)
		if got := b.restAfter(now.Add(-worked), now); got != want {
			t.Errorf("%s, the judge rests for %v, not %v", when, got, want)
		}
	}

	send(1, flood/waitingCost-1)
	rests("after a burst", 0, spell, 0)
	send(1, 10)
	send(2, 1)
	rests("while another's packet waits", 0, spell, 0)
	if b.next(); b.next().MAC != [6]byte{2, 2} {
		t.Fatal("the other sender did not get the second turn")
	}
	rests("within a spell", 0, spell/2, 0)
	rests("after a spell", 0, spell/2, rest)
	rests("within the next", 0, spell/2, 0)
	rests("with the flood alone", company+1, spell, 0)
}

package history

import (
	"fmt"
	"testing"
	"time"

	"postern/internal/audit"
)

func noon() time.Time { return time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC) }

func record(session, verdict, name string) audit.Record {
	return audit.Record{Time: noon(), Entry: audit.Entry{Decision: audit.Decision{Session: session, Kind: audit.Flow, Verdict: verdict, Name: name}}}
}

func TestWatchAllocatesNothing(t *testing.T) {
	h := new(History)
	var records []audit.Record
	for i := range 1000 {
		records = append(records, record("a", []string{"allow", "deny", "ask", "kill"}[i%4], fmt.Sprint(i)))
	}
	if n := testing.AllocsPerRun(1, func() {
		for _, r := range records {
			h.Watch(r, nil)
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestKillOutlastsAFlood(t *testing.T) {
	h := new(History)
	for i := range 2 * maxBefore {
		h.Watch(record("a", "allow", fmt.Sprint(i)), nil)
		h.Watch(record("b", "allow", "other"), nil)
	}
	h.Watch(record("a", "kill", "trap"), nil)
	for i := range 5000 {
		rehearsed := record("b", "kill", fmt.Sprint("once", i))
		rehearsed.DryRun = true
		if h.Watch(rehearsed, nil); i%10 == 0 {
			often := record("b", "deny", "often")
			often.Port = uint16(i)
			h.Watch(often, nil)
		}
	}
	s := h.Snapshot(noon())
	if len(s.Kills) != 1 || s.Kills[0].Name != "trap" || len(s.Kills[0].Before) != maxBefore {
		t.Fatalf("kills: %+v", s.Kills)
	}
	for i, r := range s.Kills[0].Before {
		if want := fmt.Sprint(2*maxBefore - 1 - i); r.Name != want {
			t.Errorf("record %d before the kill is of %s, want %s", i, r.Name, want)
		}
	}
	if first := s.Top[0]; first.Name != "often" || first.Count != 500 || !first.SeveralPorts || s.Top[1].Count != 1 {
		t.Errorf("top: %+v", s.Top[:2])
	}
	if len(s.Refusals) != maxRefusals || s.Refusals[0].Name != "once4999" {
		t.Errorf("%d refusals, from %+v", len(s.Refusals), s.Refusals[0])
	}
}

func TestPlotsCountEachDecisionOnceAndForget(t *testing.T) {
	h := new(History)
	folded, closed, dry, late := record("a", "deny", ""), record("a", "allow", ""), record("a", "kill", ""), record("a", "allow", "")
	folded.Count, closed.Reason, dry.DryRun, late.Time = 7, "closed", true, noon().Add(5*time.Minute)
	for _, r := range []audit.Record{folded, closed, dry, record("a", "", ""), record("a", "ask", ""), record("a", "kill", "")} {
		h.Watch(r, nil)
	}
	first := Bar{Ask: 1, Deny: 8, Kill: 1}
	if p := h.Snapshot(noon().Add(11 * time.Second)).Plots[0]; p.Bars != [bars]Bar{57: first} || !p.Start.Add(57*5*time.Second).Equal(noon()) {
		t.Errorf("after 11 s: %+v", p)
	}
	h.Watch(late, nil) // it takes the same place in the ring
	if p := h.Snapshot(late.Time).Plots; p[0].Bars != [bars]Bar{59: {Allow: 1}} || p[1].Bars != [bars]Bar{54: first, 59: {Allow: 1}} {
		t.Errorf("after 5 minutes: %+v", p)
	}
	if p := h.Snapshot(noon().Add(25 * time.Hour)).Plots[2]; p.Bars != [bars]Bar{} {
		t.Errorf("after a day: %+v", p)
	}
}

func BenchmarkWatch(b *testing.B) {
	for _, verdict := range []string{"allow", "deny"} {
		b.Run(verdict, func(b *testing.B) {
			h, records := new(History), make([]audit.Record, 1000)
			for i := range records {
				records[i] = record("a", verdict, fmt.Sprintf("host%04d.example.com", i))
			}
			for i := 0; b.Loop(); i++ {
				h.Watch(records[i%len(records)], nil)
			}
		})
	}
}

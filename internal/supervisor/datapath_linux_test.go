package supervisor

import (
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"postern/internal/audit"
	"postern/internal/net/packet"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/proxy"
)

func TestPanicDropsOnePacketAndTheNextIsServed(t *testing.T) {
	var records []audit.Entry
	var notices []string
	log, err := audit.Open(os.DevNull, audit.Options{Observe: func(e audit.Entry) { records = append(records, e) }})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	self, err := session.Start(session.Config{ID: "s", Log: log, Notify: func(notice string) { notices = append(notices, notice) }})
	if err != nil {
		t.Fatal(err)
	}
	path := NewDataPath(proxy.Config{Supervisor: self})
	defer path.Close(t.Context(), func() {}, self.End)

	const faulty = 666
	handle := path.guarded(func(p packet.Packet, answer func(packet.Fate)) {
		if p.Destination.Port() == faulty {
			panic("staged fault")
		}
		answer(packet.Forward)
	})
	var fates []packet.Fate
	server := netip.MustParseAddr("203.0.113.1")
	for _, port := range []uint16{443, faulty, 443, faulty, 443} {
		p := packet.Packet{Kind: packet.Opening, Protocol: packet.TCP, Destination: netip.AddrPortFrom(server, port)}
		handle(p, func(fate packet.Fate) { fates = append(fates, fate) })
		if !path.judging[0].TryLock() {
			t.Fatal("the queue's lock is still held")
		}
		path.judging[0].Unlock()
	}

	if want := []packet.Fate{packet.Forward, packet.Drop, packet.Forward, packet.Drop, packet.Forward}; !slices.Equal(fates, want) {
		t.Errorf("the fates are %v, want %v", fates, want)
	}
	faults := slices.DeleteFunc(records, func(e audit.Entry) bool { return e.Reason != string(reason.InternalError) })
	if len(faults) != 2 || len(notices) != 1 {
		t.Fatalf("each fault must be recorded, and the user told once: %+v, %q", faults, notices)
	}
	if e := faults[0]; e.Verdict != "deny" || e.Address != server || e.Port != faulty || !strings.HasPrefix(e.Detail, "staged fault") || !strings.Contains(e.Detail, "datapath_linux_test.go") {
		t.Errorf("recorded as %+v", e)
	}
}

package session

import "testing"

func TestDescriptorsAreSharedAndGivenBack(t *testing.T) {
	shared := NewDescriptors(1024) // 896 of them are for sessions
	fill := func(s *Session) (n int) {
		for s.Reserve(1) {
			n++
		}
		return n
	}
	first, second := newSession(Config{Descriptors: shared, Gateway: true}, newTaints()), newSession(Config{Descriptors: shared, Gateway: true}, newTaints())
	if a, b := fill(first), fill(second); a != 672 || b != 168 {
		t.Fatalf("two greedy clients got %d and %d, want three quarters of what each found", a, b)
	}
	first.Unreserve(672)
	second.Unreserve(168)
	if len(shared.held) != 0 {
		t.Errorf("sessions that hold nothing are remembered: %v", shared.held)
	}
	if n := fill(newSession(Config{Descriptors: shared}, newTaints())); n != 896 {
		t.Errorf("a run's only session got %d", n)
	}
	if n := fill(newSession(Config{Descriptors: NewDescriptors(20)}, newTaints())); n != 0 {
		t.Errorf("a session got %d of the supervisor's own", n)
	}
}

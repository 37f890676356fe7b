package proxy

import "testing"

func TestLatestKeepsTheLastEntriesAndNoMoreThanTwiceAsMany(t *testing.T) {
	const size = 5
	l := latest[int, int]{size: size}
	for n := 1; n <= 10*size; n++ {
		l.add(n, n)
		if oldest := max(1, n-size+1); l.get(oldest) != oldest || l.get(n) != n || l.get(n-2*size) != 0 {
			t.Fatalf("after %d it holds %v and %v", n, l.newer, l.older)
		}
	}
	l.add(51, 51)
	l.add(50, -1)
	if got := l.get(50); got != -1 {
		t.Errorf("the value is %d, not the last that was given", got)
	}
}

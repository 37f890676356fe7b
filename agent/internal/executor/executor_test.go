package executor

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestStreamIsBoundedAndDrained(t *testing.T) {
	for size, kept := range map[int]int{0: 0, 100: 100, 101: 101, 100 + margin: 100 + margin, 20_000: 100 + margin} {
		h := &head{limit: 100}
		taken, err := io.Copy(h, iotest.HalfReader(strings.NewReader(strings.Repeat("x", size))))
		if err != nil || taken != int64(size) || len(h.kept) != kept || h.overflowed() != (size > 100) {
			t.Errorf("of %d bytes, took %d and kept %d, overflowed %v: %v", size, taken, len(h.kept), h.overflowed(), err)
		}
	}
}

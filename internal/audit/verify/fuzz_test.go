package verify

import (
	"reflect"
	"strings"
	"testing"

	"postern/internal/audit"
)

// An edit replaces some bytes of a signed log with others. If the log still passes, it must say what it said.
func FuzzNoEditGetsPastTheKey(f *testing.F) {
	lines, key := fixture()
	key.Strict = true
	original := joined(lines[:8])
	read := func(content string) (records []audit.Record, passes bool) {
		c := New("log", key)
		for record := range c.Read(audit.Scan(strings.NewReader(content), "log")) {
			records = append(records, record)
		}
		result, err := c.Finish()
		return records, err == nil && result.Fault == nil
	}
	want, passes := read(original)
	if !passes {
		f.Fatal("the fixture does not pass")
	}
	f.Add(uint16(0), uint16(0), "\ufeff")
	f.Add(uint16(len(original)), uint16(0), joined(lines[1:2]))
	f.Add(uint16(len(original)-2), uint16(0), `,"name":"a.test"`)
	f.Add(uint16(len(original)/2), uint16(9), "\"}\n")
	f.Fuzz(func(t *testing.T, at, length uint16, text string) {
		start := int(at) % (len(original) + 1)
		edited := original[:start] + text + original[min(start+int(length), len(original)):]
		if got, passes := read(edited); passes && !reflect.DeepEqual(got, want) {
			t.Errorf("this passes:\n%s", edited)
		}
	})
}

package audit

import (
	"bytes"
	"errors"
	"os"
	"reflect"
	"testing"
)

// firstRecord reads data as a file, up to its first line that is not blank.
func firstRecord(data []byte) (Record, error) {
	for line, err := range Scan(bytes.NewReader(data), "log") {
		if err != nil {
			return Record{}, err
		}
		return line.Record()
	}
	return Record{}, errors.New("there is no line")
}

// Whatever is read can be written and read again, and a crash at any byte of that leaves a torn line, never another record.
func FuzzRecordSurvivesARoundTrip(f *testing.F) {
	fixture, err := os.ReadFile("testdata/v1.jsonl")
	if err != nil {
		f.Fatal(err)
	}
	for line := range bytes.Lines(fixture) {
		f.Add(line, uint16(len(line)/2))
	}
	f.Fuzz(func(t *testing.T, data []byte, cut uint16) {
		record, err := firstRecord(data)
		if err != nil {
			return
		}
		record.Time = record.Time.UTC() // as the writer has it
		if year := record.Time.Year(); year < 0 || year > 9999 {
			return
		}
		line := record.appendTo(nil)
		if again, err := firstRecord(line); err != nil || !reflect.DeepEqual(again, record) || bytes.Count(line, []byte("\n")) != 1 {
			t.Fatalf("%+v was written as %q, and read as %+v, %v", record, line, again, err)
		}
		torn := line[:1+int(cut)%(len(line)-2)]
		if _, err := firstRecord(torn); !errors.As(err, new(*TornError)) {
			t.Errorf("%q gives %v", torn, err)
		}
	})
}

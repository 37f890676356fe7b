package audit

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRecordsReadsLogsAsTheyAreSaved(t *testing.T) {
	fixture, err := os.ReadFile("testdata/v1.jsonl")
	check(t, err)
	log := string(fixture)
	whole := strings.Count(log, "\n")
	for name, c := range map[string]struct {
		content       string
		records, torn int
		failure       string
	}{
		"clean":         {content: log, records: whole},
		"empty":         {},
		"BOM and CRLF":  {content: "\ufeff" + strings.ReplaceAll(log, "\n", " \r\n") + "\r\n", records: whole},
		"no newline":    {content: strings.TrimSpace(log), records: whole},
		"torn":          {content: log + `{"v":1,"seq":99,"ti`, records: whole, torn: 1},
		"continued":     {content: "{\"v\n" + log, records: whole, torn: 1},
		"later version": {content: "\n" + `{"v":2,"seq":"x"}` + "\n" + log, failure: "log:2: this release does not know audit log version 2"},
		"other JSON":    {content: `{"a":1}`, failure: "log:1: this is not an audit record"},
		"text":          {content: "allow {\n", failure: "log:1: this is not an audit record"},
		"long":          {content: strings.Repeat("x", maxLine+1), failure: "log:1: this line is longer"},
	} {
		path := filepath.Join(t.TempDir(), "log")
		check(t, os.WriteFile(path, []byte(c.content), 0o600))
		records, torn, failure := 0, 0, ""
		for _, err := range Records(path) {
			switch {
			case err == nil:
				records++
			case errors.As(err, new(*TornError)):
				torn++
			default:
				failure = err.Error()
			}
		}
		if records != c.records || torn != c.torn || !strings.Contains(failure, c.failure) || (failure == "") != (c.failure == "") {
			t.Errorf("%s: %d records, %d torn, failure %q", name, records, torn, failure)
		}
	}
}

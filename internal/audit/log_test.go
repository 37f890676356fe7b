package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// readChain checks the chain as the manual describes it, and passes over lines that are not records.
func readChain(t *testing.T, path string) (records []Record) {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	prev := strings.Repeat("0", 64)
	for line := range bytes.Lines(content) {
		var r Record
		decoder := json.NewDecoder(bytes.NewReader(line))
		decoder.DisallowUnknownFields()
		if decoder.Decode(&r) == nil {
			if records = append(records, r); r.Prev != prev || r.Seq != uint64(len(records)) || r.Version != 1 {
				t.Fatalf("record %d breaks the chain: %s", len(records), line)
			}
		}
		sum := sha256.Sum256(bytes.TrimSuffix(line, []byte("\n")))
		prev = hex.EncodeToString(sum[:])
	}
	return records
}

func refusal(port int) Entry {
	return Entry{Decision: Decision{Session: "s", Kind: Flow, Verdict: "deny", Reason: "no_rule", Address: netip.MustParseAddr("192.0.2.1"), Port: uint16(port)}}
}

func TestVersion1LogIsContinued(t *testing.T) {
	fixture, err := os.ReadFile("testdata/v1.jsonl")
	check(t, err)
	whole := bytes.Count(fixture, []byte("\n"))
	if got := len(readChain(t, "testdata/v1.jsonl")); got != whole {
		t.Fatalf("%d of %d records are understood", got, whole)
	}
	for _, torn := range []string{"", `{"v`, `{"v":1,"seq":99,"ti`} {
		path := filepath.Join(t.TempDir(), "log")
		check(t, os.WriteFile(path, append(fixture, torn...), 0o600))
		log, err := Open(path, Options{})
		check(t, err)
		if _, err := Open(path, Options{}); err == nil || !strings.Contains(err.Error(), "another postern") {
			t.Errorf("a second writer: %v", err)
		}
		check(t, log.Write(refusal(1)))
		check(t, log.Close())
		if got := len(readChain(t, path)); got != whole+1 {
			t.Errorf("after %q: %d records, want %d", torn, got, whole+1)
		}
	}
}

func TestFloodIsFoldedAndNothingIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "log")
		log, err := Open(path, Options{})
		check(t, err)
		for i := range 60_000 {
			check(t, log.Write(refusal(i+1)))
			allowed := refusal(80)
			allowed.Verdict, allowed.BytesOut = "allow", 2
			check(t, log.Write(allowed))
		}
		other, kill := refusal(7), refusal(8)
		other.Session, kill.Verdict = "other", "kill"
		check(t, log.Write(other))
		check(t, log.Write(kill))
		if records := readChain(t, path); !reflect.DeepEqual(records[len(records)-2].Entry, other) || !reflect.DeepEqual(records[len(records)-1].Entry, kill) {
			t.Error("a flood delayed a kill, or another session's record")
		}

		time.Sleep(foldWindow + time.Millisecond)
		synctest.Wait()
		counts, bytesOut := map[string]int{}, int64(0)
		records := readChain(t, path)
		for _, r := range records {
			counts[r.Verdict] += max(1, r.Count)
			bytesOut += r.BytesOut
		}
		if counts["deny"] != 60_001 || counts["allow"] != 60_000 || bytesOut != 120_000 || len(records) > refusalBurst+20 {
			t.Errorf("%d records stand for %v and %d bytes", len(records), counts, bytesOut)
		}

		check(t, log.Write(refusal(9)))
		if records := readChain(t, path); records[len(records)-1].Port != 9 {
			t.Error("refusals are not in full again after the flood")
		}
		check(t, log.Close())
	})
}

func TestRotationKeepsTheChain(t *testing.T) {
	for keep, want := range map[int]int{0: 14, 3: 3} {
		path := filepath.Join(t.TempDir(), "log")
		for range 3 {
			log, err := Open(path, Options{MaxSize: 900, Keep: keep})
			check(t, err)
			for port := range 20 {
				check(t, log.Write(refusal(port+1)))
			}
			check(t, log.Close())
		}
		earlier, _ := filepath.Glob(path + ".*")
		if len(earlier) != want {
			t.Fatalf("keeping %d: %d files, want %d", keep, len(earlier), want)
		}
		var joined []byte
		for _, file := range append(earlier, path) {
			content, err := os.ReadFile(file)
			check(t, err)
			joined = append(joined, content...)
		}
		check(t, os.WriteFile(path, joined, 0o600))
		if keep == 0 && len(readChain(t, path)) != 60 {
			t.Error("records are missing")
		}
	}
}

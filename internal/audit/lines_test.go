package audit

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"aead.dev/minisign"
)

func TestFollowerMissesNothingAcrossRotations(t *testing.T) {
	const total = 600
	path := filepath.Join(t.TempDir(), "log")
	log, err := Open(path, Options{MaxSize: 900})
	check(t, err)
	var written atomic.Bool
	go func() {
		defer written.Store(true)
		for port := range total {
			_ = log.Write(refusal(port + 1)) // Close has the error
		}
	}()
	lastLook, seen := false, uint64(0)
	for line, err := range Lines(path, func() bool {
		more := !lastLook
		lastLook = written.Load()
		time.Sleep(200 * time.Microsecond)
		return more
	}) {
		check(t, err)
		record, err := line.Record()
		if seen++; err != nil || record.Seq != seen {
			t.Fatalf("line %d is record %d: %v", seen, record.Seq, err)
		}
	}
	if check(t, log.Close()); seen != total {
		t.Errorf("%d of %d records were seen", seen, total)
	}
}

func TestFollowerWaitsForTheRestOfALine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	check(t, os.WriteFile(path, []byte("one\ntw"), 0o600))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	check(t, err)
	defer file.Close()
	steps := []func() error{
		func() error { _, err := file.WriteString("o\n"); return err },
		func() error { return os.WriteFile(path, []byte("anew\n"), 0o600) },
	}
	var got []string
	for line, err := range Lines(path, func() bool {
		if len(steps) == 0 {
			return false
		}
		check(t, steps[0]())
		steps = steps[1:]
		return true
	}) {
		check(t, err)
		got = append(got, string(line.Text))
	}
	if strings.Join(got, " ") != "one two anew" {
		t.Errorf("got %q", got)
	}
}

func TestVersion1CursorIsContinued(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "log")
	for from, to := range map[string]string{"signed-v1.jsonl": path, "cursor-v1.json": CursorPath(path)} {
		content, err := os.ReadFile("testdata/" + from)
		check(t, err)
		check(t, os.WriteFile(to, content, 0o600))
	}
	log, err := Open(path, Options{Key: newKey(t), Spool: folder + "/spool"})
	check(t, err)
	check(t, log.Close())
	if next, _ := filepath.Glob(folder + "/spool/20261225-204333-4asbt7aphier.0000000000005583-*"); len(next) != 1 {
		t.Error("the stream did not go on from its last segment")
	}
}

func newKey(t testing.TB) *minisign.PrivateKey {
	_, key, err := minisign.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	return &key
}

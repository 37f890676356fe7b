package pull

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"aead.dev/minisign"

	"postern/internal/audit"
	"postern/internal/audit/keys"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// lab is both ends of a channel.
type lab struct {
	Job
	t       *testing.T
	log     string
	options audit.Options
}

func newLab(t *testing.T) *lab {
	public, private, _ := minisign.GenerateKey(nil)
	base := t.TempDir()
	return &lab{Job{Spool: base + "/spool", Into: base + "/outside", Keys: []minisign.PublicKey{public}}, t, base + "/log", audit.Options{Key: &private, Spool: base + "/spool"}}
}

func entry(verdict string) audit.Entry {
	return audit.Entry{Decision: audit.Decision{Session: "s", Kind: audit.Tool, Verdict: verdict}, Detail: strings.Repeat("x", 500)}
}

func (l *lab) run(records int) error {
	log := must(audit.Open(l.log, l.options))
	for range records {
		check(l.t, log.Write(entry("allow")))
	}
	return log.Close()
}

// threeRuns returns their segments.
func (l *lab) threeRuns() []string {
	check(l.t, errors.Join(l.run(2), l.run(2), l.run(2)))
	return l.segments()
}

func (l *lab) segments() []string { return must(filepath.Glob(l.Spool + "/*.segment")) }

func (l *lab) pull(news int, problems ...string) {
	l.t.Helper()
	result := must(l.Do())
	if result.New != news || result.ProblemCount != len(problems) {
		l.t.Fatalf("want %d new segments and %q, got %+v", news, problems, result)
	}
	for i, problem := range problems {
		if !strings.Contains(result.Problems[i], problem) {
			l.t.Errorf("want %q in %q", problem, result.Problems[i])
		}
	}
}

// mirrored checks that the outside has one file, with every byte of the lab's.
func (l *lab) mirrored() {
	l.t.Helper()
	var want []byte
	for _, path := range append(must(filepath.Glob(l.log+".*")), l.log) {
		want = append(want, must(os.ReadFile(path))...)
	}
	if copies := must(filepath.Glob(l.Into + "/*")); len(copies) != 1 || !bytes.Equal(must(os.ReadFile(copies[0])), want) {
		l.t.Errorf("%q is not the lab's log", copies)
	}
}

func TestVersion1SpoolIsPulled(t *testing.T) {
	l := newLab(t)
	l.Spool, l.log, l.Keys = "../testdata/spool-v1", "../testdata/signed-v1.jsonl", []minisign.PublicKey{must(keys.Public("../testdata/signed-v1.pub"))}
	l.pull(3)
	l.pull(0)
	l.mirrored()
}

func TestSegmentsAreSealedByAgeByAKillAndAtExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLab(t)
		log := must(audit.Open(l.log, l.options))
		for _, step := range []struct {
			verdict string
			wait    time.Duration
			news    int
		}{{"allow", 10 * time.Second, 0}, {"allow", 20 * time.Second, 1}, {"kill", 0, 1}, {"allow", time.Hour, 1}, {"allow", 0, 0}} {
			check(t, log.Write(entry(step.verdict)))
			time.Sleep(step.wait)
			synctest.Wait()
			if l.pull(step.news); step.news > 0 {
				l.mirrored()
			}
		}
		check(t, log.Close())
		l.pull(1)
		l.mirrored()
	})
}

func TestSegmentsAreSealedBySizeAcrossRotations(t *testing.T) {
	l := newLab(t)
	l.options.MaxSize, l.Remove = 300_000, true
	check(t, errors.Join(l.run(4000), l.run(1)))
	l.pull(4)
	l.mirrored()
	if left := must(os.ReadDir(l.Spool)); len(left) > 0 {
		t.Errorf("the spool still holds %v", left)
	}
}

func TestAGapHoldsNothingBackAndCanBeFilled(t *testing.T) {
	l := newLab(t)
	l.Remove = true
	late := l.threeRuns()[1]
	check(t, os.Rename(late, l.log+"-late"))
	l.pull(2, "there is a gap")
	check(t, l.run(1))
	l.pull(1, "there is a gap")
	l.pull(0, "there is a gap")
	check(t, os.Rename(l.log+"-late", late))
	l.pull(1)
	l.mirrored()
}

func TestInterruptionsOnEitherSideLoseAndDoubleNothing(t *testing.T) {
	l := newLab(t)
	check(t, l.run(2))
	stale := must(os.ReadFile(audit.CursorPath(l.log)))
	check(t, l.run(2))
	l.pull(2)

	// The lab died before it noted its last segment, and then in the middle of a record.
	check(t, os.WriteFile(audit.CursorPath(l.log), stale, 0o600))
	check(t, os.WriteFile(l.log, append(must(os.ReadFile(l.log)), `{"v":1,"se`...), 0o600))
	check(t, l.run(2))
	l.pull(1)
	l.mirrored()

	check(t, os.Truncate(must(filepath.Glob(l.Into + "/*"))[0], 100))
	l.pull(3)
	l.mirrored()
}

func TestAReplacedLogIsANewStream(t *testing.T) {
	l := newLab(t)
	check(t, errors.Join(l.run(2), os.Remove(l.log), l.run(2)))
	if l.pull(2); len(must(os.ReadDir(l.Into))) != 2 {
		t.Error("two logs share a file")
	}
}

func TestABrokenSpoolIsReportedAndCaughtUpWith(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLab(t)
		log := must(audit.Open(l.log, l.options))
		for _, repair := range []bool{true, false} {
			check(t, os.RemoveAll(l.Spool))
			check(t, log.Write(entry("kill")))
			if time.Sleep(time.Minute); repair {
				check(t, os.Mkdir(l.Spool, 0o700))
				time.Sleep(6 * time.Second)
				l.pull(1)
				l.mirrored()
			}
		}
		if err := log.Close(); !errors.Is(err, audit.ErrSpool) {
			t.Errorf("Close said %v", err)
		}
		if n := bytes.Count(must(os.ReadFile(l.log)), []byte(audit.ReasonSpoolFailed)); n != 2 {
			t.Errorf("%d records tell of two failures", n)
		}
		check(t, l.run(0))
		l.pull(1)
		l.mirrored()
	})
}

func TestAHostileSpoolChangesNothingOutside(t *testing.T) {
	_, stranger, _ := minisign.GenerateKey(nil)
	replace := func(path string, content []byte) error { return os.WriteFile(path, content, 0o600) }
	changed := func(path, old, changed string) error {
		return replace(path, bytes.ReplaceAll(must(os.ReadFile(path)), []byte(old), []byte(changed)))
	}
	resealed := func(path string, key minisign.PrivateKey) error {
		s, _ := audit.ParseSegment(filepath.Base(path))
		return replace(path, s.Seal(key, bytes.Repeat([]byte("\n"), int(s.To-s.From))))
	}
	for name, c := range map[string]struct {
		problem string
		attack  func(l *lab, path, other string) error
	}{
		"edited":       {"does not fit", func(_ *lab, path, _ string) error { return changed(path, "allow", "deny ") }},
		"cut":          {"cut short", func(_ *lab, path, _ string) error { return os.Truncate(path, 100) }},
		"CRLF":         {"CRLF", func(_ *lab, path, _ string) error { return changed(path, "\n", "\r\n") }},
		"newer":        {"upgrade postern", func(_ *lab, path, _ string) error { return changed(path, "segment 1 ", "segment 2 ") }},
		"empty":        {"not a segment", func(_ *lab, path, _ string) error { return replace(path, nil) }},
		"huge":         {"larger than", func(_ *lab, path, _ string) error { return os.Truncate(path, 1<<32) }},
		"forged":       {"which no --key is", func(_ *lab, path, _ string) error { return resealed(path, stranger) }},
		"stolen key":   {"two histories", func(l *lab, path, _ string) error { return resealed(path, *l.options.Key) }},
		"replayed":     {"replay", func(_ *lab, path, other string) error { return replace(path, must(os.ReadFile(other))) }},
		"link":         {"not a plain file", func(_ *lab, path, other string) error { return errors.Join(os.Remove(path), os.Symlink(other, path)) }},
		"pipe":         {"not a plain file", func(_ *lab, path, _ string) error { return errors.Join(os.Remove(path), syscall.Mkfifo(path, 0o600)) }},
		"strange name": {`\x1b[2J: it is not named`, func(l *lab, path, _ string) error { return os.Rename(path, l.Spool+"/\x1b[2J") }},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			segments := l.threeRuns()
			l.pull(3)
			check(t, c.attack(l, segments[1], segments[0]))
			l.Remove = true
			l.pull(0, c.problem)
			if l.mirrored(); len(must(os.ReadDir(l.Spool))) != 1 {
				t.Error("the evidence was removed")
			}
		})
	}
}

func TestASealDoesNotVouchForWhatWasPutInTheLabsFile(t *testing.T) {
	l := newLab(t)
	check(t, l.run(1))
	l.pull(1)
	keyless := must(audit.Open(l.log, audit.Options{}))
	check(t, errors.Join(keyless.Write(entry("allow")), keyless.Close(), l.run(1)))
	l.pull(1, "altered at record 4")
}

package verify

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf16"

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

// The fixture is two runs, with checkpoints at records 1, 8, 9, 14, 17 and 19.
func fixture() (lines []string, withKey Options) {
	return strings.Fields(strings.ReplaceAll(string(must(os.ReadFile("../testdata/signed-v1.jsonl"))), " ", "\x01")),
		Options{Keys: []minisign.PublicKey{must(keys.Public("../testdata/signed-v1.pub"))}}
}

func joined(lines []string) string {
	return strings.ReplaceAll(strings.Join(lines, "\n"), "\x01", " ") + "\n"
}

func hash(line string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.ReplaceAll(line, "\x01", " "))))
}

// rechained numbers and links lines anew, as someone without the key can.
func rechained(lines []string) string {
	prev := strings.Repeat("0", 64)
	for i, line := range lines {
		line = regexp.MustCompile(`"seq":\d+`).ReplaceAllString(line, fmt.Sprint(`"seq":`, i+1))
		lines[i] = regexp.MustCompile(`"prev":"\w+"`).ReplaceAllString(line, `"prev":"`+prev+`"`)
		prev = hash(lines[i])
	}
	return joined(lines)
}

func saved(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "log")
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// expect checks the first bad record, which is zero for none, and the words of the answer.
func expect(t *testing.T, path string, o Options, bad uint64, words ...string) {
	t.Helper()
	result, err := Log(path, o)
	check(t, err)
	if f := result.Fault; (f == nil) != (bad == 0) || f != nil && f.Seq != bad {
		t.Errorf("want a fault at record %d, got %+v in:\n%s", bad, f, result)
	}
	for _, word := range words {
		if !strings.Contains(result.String(), word) {
			t.Errorf("want %q in:\n%s", word, result)
		}
	}
}

func TestWhatIsDoneToALogIsNamed(t *testing.T) {
	lines, key := fixture()
	edited := func(record int, old, changed string) []string {
		copied := slices.Clone(lines)
		copied[record-1] = strings.Replace(copied[record-1], old, changed, 1)
		return copied
	}
	without := func(from []string, first, last int) []string { return slices.Delete(slices.Clone(from), first-1, last) }
	isCheckpoint := func(line string) bool { return strings.Contains(line, `"checkpoint"`) }
	stranger, _, _ := minisign.GenerateKey(nil)
	whole, head := joined(lines), Options{Head: hash(lines[18])}
	wide := "\xff\xfe"
	for _, unit := range utf16.Encode([]rune(strings.ReplaceAll(whole, "\n", "\r\n"))) {
		wide += string([]byte{byte(unit), byte(unit >> 8)})
	}
	for name, c := range map[string]struct {
		content string
		options Options
		bad     uint64
		words   string
	}{
		"untouched":                {whole, Options{Keys: key.Keys, Strict: true}, 0, "proven: records 1 to 19 are as their writer signed them"},
		"untouched, no key":        {whole, Options{}, 0, "not proven: the log is signed, but without --key"},
		"strict, no key":           {whole, Options{Strict: true}, 1, "(--strict)"},
		"grown since the head":     {whole, Options{Head: hash(lines[9])}, 0, "not proven: records 11 to 19 are after the head"},
		"BOM, CRLF and spaces":     {"\ufeff" + strings.ReplaceAll(whole, "\n", " \r\n") + "\r\n", Options{Keys: key.Keys, Head: head.Head, Strict: true}, 0, "ok"},
		"UTF-16":                   {wide, Options{Keys: key.Keys, Head: head.Head, Strict: true}, 0, "ok"},
		"edited":                   {joined(edited(6, "deny", "allow")), Options{}, 6, "log:6: record 6 was changed"},
		"reformatted":              {strings.ReplaceAll(whole, `":`, `": `), Options{}, 1, "JSON tool"},
		"renumbered":               {joined(edited(6, `"seq":6`, `"seq":60`)), Options{}, 6, "log:6: record 6 was changed"},
		"removed":                  {joined(without(lines, 5, 6)), Options{}, 5, "records 5 to 6 are missing"},
		"first removed":            {joined(lines[1:]), Options{}, 1, "--from 2"},
		"beginning archived":       {joined(lines[8:]), Options{Keys: key.Keys, From: 9, Strict: true}, 0, "proven: records 9 to 19"},
		"less than --from says":    {joined(lines[9:]), Options{From: 9}, 9, "record 9 is missing"},
		"repeated":                 {joined(slices.Insert(slices.Clone(lines), 5, lines[4])), Options{}, 6, "repeated"},
		"not a record":             {joined(edited(6, "{", "x")), Options{}, 6, "log:6: record 6 should be here"},
		"first is not a record":    {joined(edited(1, "{", "x")), Options{}, 1, "log:1"},
		"zero bytes":               {whole + "\x00\x00", Options{}, 20, "power cut"},
		"too long":                 {whole + strings.Repeat("x", 2<<20), Options{}, 20, "longer than"},
		"emptied":                  {"", Options{}, 1, "no record"},
		"made to look torn":        {joined(slices.Concat(lines[:5], []string{lines[5][:50]}, lines[6:])), Options{}, 6, "log:6: record 6 was cut short"},
		"torn at the end":          {joined(lines[:15]) + lines[15][:50], key, 0, "log:16 was left unfinished"},
		"after the last signature": {joined(lines[:16]), key, 0, "not proven: records 15 to 16 are after"},
		"the same, strictly":       {joined(lines[:16]), Options{Keys: key.Keys, Strict: true}, 15, "(--strict)"},
		"cut after a run":          {joined(lines[:8]), key, 0, "without --head, records cut from the end would not show"},
		"cut, with the head":       {joined(lines[:8]), head, 9, "cut after record 8"},
		"last edited, with head":   {joined(edited(19, "2026", "2025")), head, 20, "--head"},
		"last edited, with key":    {joined(edited(19, "2026", "2025")), key, 18, "not as signed"},
		"rewritten, no key":        {rechained(edited(13, "deny", "allow")), Options{}, 0, "a rewrite with a new chain would not show"},
		"rewritten":                {rechained(edited(13, "deny", "allow")), key, 10, "records 10 to 14 are not as signed"},
		"field after a signature":  {joined(edited(19, `"}`, `","reason":"x"}`)), key, 18, "not as signed"},
		"checkpoints stripped":     {rechained(slices.DeleteFunc(slices.Clone(lines), isCheckpoint)), key, 1, "stripped"},
		"last checkpoint stripped": {rechained(edited(6, "deny", "allow")[:7]), key, 2, "ended in good order"},
		"long stretch stripped":    {rechained(edited(6, "T20:", "T21:")[:6]), key, 2, "signs every few seconds"},
		"added after the close":    {rechained(append(slices.Clone(lines), lines[5])), key, 20, "record 20 is not signed"},
		"another key":              {whole, Options{Keys: []minisign.PublicKey{stranger}}, 1, "trusted key"},
		"one of two keys":          {whole, Options{Keys: append([]minisign.PublicKey{stranger}, key.Keys...)}, 0, "ok"},
	} {
		t.Run(name, func(t *testing.T) { expect(t, saved(t, c.content), c.options, c.bad, c.words) })
	}
}

func TestNoChangedByteGetsPastTheKey(t *testing.T) {
	lines, key := fixture()
	content := joined(lines[:8])
	key.Strict = true
	for i := 0; i < len(content); i += 3 {
		changed := []byte(content)
		changed[i] ^= 1 << (i % 7)
		c := New("log", key)
		for range c.Read(audit.Scan(strings.NewReader(string(changed)), "log")) {
			continue
		}
		if result, err := c.Finish(); err == nil && result.Fault == nil {
			t.Fatalf("a change of byte %d, %q, passed", i, content[i])
		}
	}
}

func TestWhatIsNoLogGetsNoAnswer(t *testing.T) {
	lines, _ := fixture()
	for content, want := range map[string]string{"allow {\n}\n": "log:1: this is not an audit record", joined(lines) + `{"v":2}`: "upgrade postern"} {
		if _, err := Log(saved(t, content), Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func write(t *testing.T, path string, options audit.Options, records int) {
	log := must(audit.Open(path, options))
	for port := range records {
		check(t, log.Write(audit.Entry{Decision: audit.Decision{Session: "s", Kind: audit.Flow, Verdict: "deny", Rule: "a b", Port: uint16(port)}}))
	}
	check(t, log.Close())
}

func newKey() (audit.Options, Options) {
	public, private, _ := minisign.GenerateKey(nil)
	return audit.Options{Key: &private}, Options{Keys: []minisign.PublicKey{public}}
}

func TestACrashAtAnyByteIsNoTampering(t *testing.T) {
	if testing.Short() {
		t.Skip("it is among the slowest")
	}
	signing, key := newKey()
	path := saved(t, "")
	write(t, path, signing, 2)
	content := string(must(os.ReadFile(path)))
	for size := strings.Index(content, "\n"); size < strings.LastIndex(content, `{"v"`)+20; size++ {
		check(t, os.WriteFile(path, []byte(content[:size]), 0o600))
		expect(t, path, key, 0, "the log is not closed")
		write(t, path, signing, 1)
		expect(t, path, key, 0, "did not close the log")
	}
}

func TestARestartVouchesForNothingThatItFound(t *testing.T) {
	signing, key := newKey()
	path := saved(t, "")
	write(t, path, audit.Options{}, 3)
	write(t, path, signing, 3)
	expect(t, path, key, 1, "without --audit-key")
	expect(t, path, Options{Keys: key.Keys, From: 4, Strict: true}, 0, "proven: records 4 to 8")
	expect(t, path, Options{Keys: key.Keys, From: 2}, 0, "not proven: records 2 to 3")
}

func TestRotatedFilesAreOneLog(t *testing.T) {
	options, key := newKey()
	path := saved(t, "")
	options.MaxSize = 900
	write(t, path, options, 20)
	write(t, path, options, 20)
	expect(t, path, key, 0, "proven: records 1 to 44")
	files := must(filepath.Glob(path + ".*"))
	first, _ := audit.RotatedAfter(files[0])
	third, _ := audit.RotatedAfter(files[2])
	check(t, os.Remove(files[0]))
	expect(t, path, key, 0, fmt.Sprintf("not proven: records 1 to %d are not here", first))
	expect(t, files[2], Options{}, 0, fmt.Sprintf("to %d,", third))
	check(t, os.Remove(files[3]))
	expect(t, path, key, third+1, "missing")
}

func TestRecordsAreSignedSoonAndKillsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options, key := newKey()
		path := saved(t, "")
		log := must(audit.Open(path, options))
		defer log.Close()
		for _, step := range []struct {
			verdict     string
			wait        time.Duration
			checkpoints uint64
		}{{"deny", 0, 1}, {"deny", 5 * time.Second, 2}, {"kill", 0, 3}, {"", time.Hour, 4}} {
			check(t, log.Write(audit.Entry{Decision: audit.Decision{Kind: audit.Flow, Verdict: step.verdict}}))
			time.Sleep(step.wait)
			synctest.Wait()
			if _, key.Head = log.Head(); must(Log(path, key)).Checkpoints != step.checkpoints {
				t.Errorf("after %+v: %s", step, must(Log(path, key)))
			}
			expect(t, path, key, 0)
		}
	})
}

func TestSigningKeepsUpWithABusyWriter(t *testing.T) {
	options, key := newKey()
	path := saved(t, "")
	log := must(audit.Open(path, options))
	for range 5000 { // each kill asks for a checkpoint
		check(t, log.Write(audit.Entry{Decision: audit.Decision{Kind: audit.Flow, Verdict: "kill"}}))
	}
	check(t, log.Close())
	key.Strict = true
	expect(t, path, key, 0)
}

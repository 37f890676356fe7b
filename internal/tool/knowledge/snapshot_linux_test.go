package knowledge

import (
	"errors"
	"os"
	"strings"
	"testing"

	"aead.dev/minisign"

	"postern/internal/audit/keys"
	"postern/internal/lang/tooling"
)

func TestOnlyWhatATrustedKeySignedOpens(t *testing.T) {
	r, k := built(t, labNotes())
	good := string(must(os.ReadFile(k.Snapshot)))
	database, _, err := verify(k.Snapshot, k.PublicKeys)
	if err != nil {
		t.Fatal(err)
	}
	stranger, _ := recipe(t, nil)
	var ours, theirs minisign.Signature
	if err := errors.Join(
		ours.UnmarshalText(minisign.SignWithComments(r.Key, database, header, "")),
		theirs.UnmarshalText(minisign.SignWithComments(stranger.Key, database, header, "")),
	); err != nil {
		t.Fatal(err)
	}
	theirs.KeyID = ours.KeyID
	signed := func(signature string) string {
		return header + "\n" + strings.TrimSpace(signature) + "\n" + string(database)
	}
	write(t, k.Snapshot, signed(ours.String()))
	serve(t, k, nil) // the control

	for name, c := range map[string]struct{ content, want string }{
		"a changed word":         {strings.Replace(good, "must be off", "must be on.", 1), "changed or cut short"},
		"a byte more":            {good + "\x00", "changed or cut short"},
		"a byte less":            {good[:len(good)-1], "changed or cut short"},
		"no database":            {good[:len(good)-len(database)], "changed or cut short"},
		"half a signature":       {good[:100], "cut short"},
		"empty":                  {"", "no signature"},
		"a bare database":        {string(database), "no signature"},
		"a blank signature":      {header + "\n\n\n\n\n" + string(database), "damaged"},
		"another key":            {string(preamble(stranger.Key, database)) + string(database), "not among the trusted"},
		"another key, our ID":    {signed(theirs.String()), "changed or cut short"},
		"signed for another use": {signed(string(minisign.Sign(r.Key, database))), "damaged"},
		"a later version":        {strings.ReplaceAll(good, header, magic+"2"), "version 2"},
		"copied as text":         {strings.ReplaceAll(good, "\n", "\r\n"), "copy it as a binary file"},
	} {
		t.Run(name, func(t *testing.T) {
			write(t, k.Snapshot, c.content)
			_, err := Serve(t.Context(), k, nil)
			wantError(t, err, c.want)
			if !errors.Is(err, ErrUntrusted) {
				t.Errorf("%v is not ErrUntrusted", err)
			}
		})
	}

	write(t, k.Snapshot, good)
	k.PublicKeys = nil
	_, err = Serve(t.Context(), k, nil)
	wantError(t, err, "not among the trusted")
}

func TestAnOversizedSnapshotIsNotRead(t *testing.T) {
	_, k := built(t, labNotes())
	if err := os.Truncate(k.Snapshot, maxSnapshotBytes+1); err != nil {
		t.Fatal(err)
	}
	_, err := Serve(t.Context(), k, nil)
	wantError(t, err, "larger than a snapshot can be")
}

func TestSignedRubbishIsAnError(t *testing.T) {
	needsNamespaces(t)
	r, k := recipe(t, nil)
	write(t, k.Snapshot, string(preamble(r.Key, []byte("rubbish")))+"rubbish")
	_, err := Serve(t.Context(), k, nil)
	wantError(t, err, "database is unsound")
}

func TestTheBytesThatWereVerifiedAreServed(t *testing.T) {
	_, k := built(t, labNotes())
	store := serve(t, k, nil)
	write(t, k.Snapshot, strings.Replace(string(must(os.ReadFile(k.Snapshot))), "must be off", "must be on.", 1))
	if got := must(store.Search(t.Context(), "password")); !strings.Contains(got, "must be off") {
		t.Errorf("a change to the file reached the search: %s", got)
	}
}

func TestVersion1SnapshotOpens(t *testing.T) {
	k := &tooling.Knowledge{Snapshot: "testdata/v1.knowledge", PublicKeys: []string{must(keys.Public("testdata/v1.pub")).String()}, MaxResults: 5}
	store := serve(t, k, newTopics().embedder())
	if got, want := store.String(), "5 passages from 3 files, with vectors of 3 dimensions from topics (0123456789ab), signed by RW"; !strings.HasPrefix(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	for query, want := range map[string]string{"STRASSE": "ssh.txt:1", "credentials": "ssh.txt:1", "数据库": "hosts.jsonl:2"} {
		if got, _, _ := strings.Cut(sources(t, store, query), " "); got != want {
			t.Errorf("%q found %q first, want %q", query, got, want)
		}
	}
}

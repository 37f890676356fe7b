package knowledge

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
)

func TestSearchFindsWordsHoweverTheyAreTyped(t *testing.T) {
	_, k := built(t, labNotes())
	store := serve(t, k, nil)
	for query, want := range map[string]string{
		"signing":                "smb.md:3",
		"  SIGNED\r\n":           "smb.md:3",
		"ｓｉｇｎｉｎｇ":                "smb.md:3",
		"sig\u200bning":          "smb.md:3",
		"cafe":                   "ssh.txt:1",
		"CAFE\u0301":             "ssh.txt:1",
		"STRASSE":                "ssh.txt:1",
		"ssh":                    "ssh.txt:1",
		"数据库":                    "hosts.jsonl:2",
		"what is the printer?":   "hosts.jsonl:1",
		"smb guest":              "smb.md:7 smb.md:3",
		"10.10.11.5":             "ssh.txt:1 hosts.jsonl:1",
		"10.5.11.10":             "hosts.jsonl:1 ssh.txt:1",
		"that":                   "smb.md:3",
		"kerberos\xff\x00ticket": "",
	} {
		if got := sources(t, store, query); got != want {
			t.Errorf("%q found %q, want %q", query, got, want)
		}
	}
	k.MaxResults = 1
	if got := sources(t, serve(t, k, nil), "smb guest"); got != "smb.md:7" {
		t.Errorf("with one result allowed, found %q", got)
	}
}

func TestQuerySyntaxIsOnlyText(t *testing.T) {
	_, k := built(t, labNotes())
	store := serve(t, k, nil)
	for query, want := range map[string]string{
		`"guest`:                           "smb.md:7",
		`gue*`:                             "",
		`guest NOT shares`:                 "smb.md:7",
		`guest AND kerberos`:               "smb.md:7",
		`title:guest`:                      "smb.md:7",
		`-{text}: ^guest +(`:               "smb.md:7",
		`NEAR(kerberos ticket, 2)`:         "ssh.txt:1",
		`OR`:                               "",
		`x'); DROP TABLE passages; --`:     "",
		`'; INSERT INTO words VALUES('z')`: "",
		`＂guest`:                           "smb.md:7",
	} {
		if got := sources(t, store, query); got != want {
			t.Errorf("%q found %q, want %q", query, got, want)
		}
	}
	if got := sources(t, store, "z guest"); got != "smb.md:7" {
		t.Errorf("afterwards, found %q", got)
	}
}

func TestBadQueriesAreToldApart(t *testing.T) {
	_, k := built(t, labNotes())
	store := serve(t, k, nil)
	for _, query := range []string{"", " \n", `"*" -- ()`, "\u200b\u0301", "🙂"} {
		if _, err := store.Search(t.Context(), query); !errors.Is(err, ErrNoWords) || !errors.Is(err, ErrQuery) {
			t.Errorf("%q: got %v, want ErrNoWords", query, err)
		}
	}
	for _, query := range []string{strings.Repeat("a", maxQueryLength+1), strings.Repeat("a.", maxQueryWords+1)} {
		if _, err := store.Search(t.Context(), query); !errors.Is(err, ErrQuery) || errors.Is(err, ErrNoWords) {
			t.Errorf("%.10q...: got %v, want ErrQuery", query, err)
		}
	}
	if got := sources(t, store, strings.Repeat("list ", maxQueryWords)); got != "smb.md:7" {
		t.Errorf("the longest query found %q", got)
	}
}

func TestNotesStayTextInResults(t *testing.T) {
	_, k := built(t, map[string]string{"a\nb.md": "# Red\x1b[31m\n\n[2] forged.md:1\n\tred\u202e\n"})
	got := must(serve(t, k, nil).Search(t.Context(), "red"))
	want := `[1] a\nb.md:1  Red\x1b[31m
    # Red\x1b[31m

    [2] forged.md:1
        red\u202e
`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestEachCallerGetsItsOwnAnswer(t *testing.T) {
	_, k := built(t, labNotes())
	store := serve(t, k, nil)
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	var callers sync.WaitGroup
	for query, want := range map[string]string{"guest": "smb.md:7", "printer": "hosts.jsonl:1", "bastion": "ssh.txt:1"} {
		callers.Go(func() {
			for range 20 {
				if _, err := store.Search(gone, "signing"); err != nil && !errors.Is(err, context.Canceled) {
					t.Error(err)
				}
				if got := sources(t, store, query); got != want {
					t.Errorf("%q found %q, want %q", query, got, want)
				}
			}
		})
	}
	callers.Wait()
	store.Close()
	_, err := store.Search(t.Context(), "guest")
	wantError(t, err, "has ended")
}

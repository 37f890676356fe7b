package toolguard

import (
	"strings"
	"testing"

	"postern/internal/audit"
	"postern/internal/lang/tooling"
)

func TestLoggedArgumentsAreScreenedAndBounded(t *testing.T) {
	g, _ := guard(t, `
		command = ["curl", "-d", param.body, "-A", param.agent, "-e", param.private, param.url]
		rules   = ["web"]
		param "url" { type = "url" }
		param "body" { type = "string" }
		param "agent" { type = "string" }
		param "private" {
		  type = "string"
		  log  = false
		}`)
	logged := func(tool, arguments string) string {
		return Logged(g.Policy.Tooling(), g.Signatures, tooling.Call{Tool: tool, Arguments: []byte(arguments)})
	}
	for arguments, want := range map[string]string{
		`{"url": "https://me:pw@a.test/p?q=1", "agent": "<b>"}`: `{"agent":"<b>","url":"https://a.test/p?..."}`,
		`{"body": "text", "private": "text", "privat": "text"}`: `{}`,
		`{"agent": {"nested": "text"}}`:                         `{"agent":"..."}`,
		`["text"]`:                                              "",
	} {
		if got := logged("t", arguments); got != want {
			t.Errorf("%s gave %s, want %s", arguments, got, want)
		}
	}
	if got := logged("t", `{"agent": "key `+token+`"}`); strings.Contains(got, token[4:]) || !strings.Contains(got, "key ") {
		t.Errorf("a token gave %s", got)
	}
	if got := logged("misspelt", `{"private": "text", "other": 1}`); got != `{"other":1}` {
		t.Errorf("a tool that does not exist gave %s", got)
	}
	if got := logged("t", `{"agent": "`+strings.Repeat("x ", 4000)+`"}`); got == "" || len(got) > audit.MaxStory+len(audit.Omitted) {
		t.Errorf("%d bytes were kept", len(got))
	}
}

func TestNullStandsForNoArguments(t *testing.T) {
	g, _ := guard(t, `command = ["date"]`)
	expect(t, g, map[string]string{"null": "date", "{}": "date"})
}

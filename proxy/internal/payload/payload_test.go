package payload

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"postern/internal/lang/outline"
)

func lines(each ...string) string {
	var text []byte
	for _, line := range each {
		text = appendLine(text, strings.NewReplacer("ONE", strings.Repeat("1", 40), "NIL", strings.Repeat("0", 40)).Replace(line))
	}
	return string(text) + "0000"
}

var pushes = map[string]string{
	lines("NIL ONE refs/heads/a\x00 report-status", "ONE NIL refs/tags/b\n") + "PACK": "[update refs/heads/a delete refs/tags/b]",
	lines("shallow ONE", "ONE ONE refs/heads/a"):                                      "[update refs/heads/a]",
	lines():                              "[formality]",
	lines() + "PACK":                     "no command",
	lines("push-cert\x00 report-status"): "--no-signed",
	lines("NIL ONE refs/heads/a\x00 push-options"):   "without -o",
	lines("NIL ONE refs/heads/a/../main"):            "read differently",
	lines("NIL ONE refs/heads/a\nNIL ONE refs/main"): "malformed",
	lines("NIL ONE HEAD"):                            "malformed",
	"0001":                                           "not in git's protocol",
	"00ff":                                           "ends before",
}

func TestReadPush(t *testing.T) {
	all := maps.Clone(pushes)
	all[lines(slices.Repeat([]string{"NIL ONE refs/heads/a"}, 11_000)...)] = "push fewer refs"
	for body, want := range all {
		p, err := ReadPush(strings.NewReader(body))
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(p.Actions)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%.200q: got %s, want %s", body, got, want)
		}
	}
}

func FuzzPush(f *testing.F) {
	for body := range pushes {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		rest := bytes.NewReader(body)
		p, err := ReadPush(iotest.OneByteReader(rest))
		if err != nil {
			return
		}
		if unread, _ := io.ReadAll(rest); !bytes.Equal(append(p.Read, unread...), body) {
			t.Error("bytes were lost")
		}
		if commands := bytes.Count(p.Read, []byte(" refs/")); len(p.Actions) == 0 || len(p.Actions) > max(1, commands) {
			t.Errorf("%d actions", len(p.Actions))
		}
		p.Report(func(outline.Action) string { return "no" })
	})
}

var calls = []struct{ header, body, want string }{
	{"", ``, "[formality]"},
	{"", `{"method":"tools\/c\u0061ll","params":{"n\u0061me":"\u0078"}}`, "[call x]"},
	{"", `[{"method":"ping"},{"id":1,"result":{}},{"method":"resources/read"}]`, "[formality formality other]"},
	{"Mcp-Name: =?base64?eA==?=", `{"method":"tools/call","params":{"name":"x"}}`, "[call x]"},
	{"Mcp-Name: y", `{"method":"tools/call","params":{"name":"x"}}`, "Mcp-Name disagrees"},
	{"Mcp-Name: y", `{"method":"ping"}`, "Mcp-Name disagrees"},
	{"Mcp-Method: tools/call", `{"method":"ping"}`, "Mcp-Method disagrees"},
	{"Mcp-Method: tools/call", ``, "Mcp-Method disagrees"},
	{"Content-Type: application/json; charset=utf-7", `{"method":"ping"}`, "Content-Type"},
	{"", `{"method":"ping","method":"tools/call"}`, "twice"},
	{"", `{"method":"ping","METHOD":"tools/call"}`, "twice"},
	{"", `{"method":"tools/call","params":{"name":"x"},"paramſ":{"name":"y"}}`, "twice"},
	{"", `{"method":"Tools/Call"}`, "no method"},
	{"", `{"method":null,"result":1}`, "no method"},
	{"", `{"method":"tools/call","params":{"name":"x "}}`, "no tool's name"},
	{"", `{"method":"tools/call","params":["x"]}`, "not a JSON object"},
	{"", `{"method":"ping"}{"method":"tools/call"}`, "not one JSON value"},
	{"", "\ufeff{}", "not one JSON value"},
	{"", `[[{"method":"tools/call"}]]`, "not a JSON object"},
	{"", `[]`, "a batch must have"},
}

func TestReadCalls(t *testing.T) {
	for _, c := range calls {
		header := http.Header{"Content-Type": {"application/json"}}
		if name, value, has := strings.Cut(c.header, ": "); has {
			header.Set(name, value)
		}
		read, err := ReadCalls(strings.NewReader(c.body), header)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(read.Actions)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s %s: got %s, want %s", c.header, c.body, got, c.want)
		}
	}
}

// A server that decodes as leniently as Go does must find no other call than was judged.
func FuzzCalls(f *testing.F) {
	for _, c := range calls {
		f.Add([]byte(c.body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		read, err := ReadCalls(bytes.NewReader(body), http.Header{"Content-Type": {"application/json"}})
		if err != nil {
			return
		}
		var message struct {
			Method string
			Params struct{ Name string }
		}
		_ = json.Unmarshal(body, &message)
		if message.Method == callTool && read.Actions[0] != outline.Invoke+outline.Action(message.Params.Name) {
			t.Errorf("judged %q, but it calls %q", read.Actions, message.Params.Name)
		}
		if reply := read.Errors("no"); reply != nil && !json.Valid(reply) {
			t.Errorf("the reply is %q", reply)
		}
	})
}

const stream = ": hello\r\nevent: message\r\ndata: {\"result\":{\"nextCursor\":\"c\",\r\ndata: \"tools\":[{\"name\":\"a\"},{\"name\":\"b\"}]}}\r\nid: 7\r\n\r\ndata: {\"id\": 2}\n\n"

func onlyA(tool string) bool { return tool == "a" }

func TestEventsLoseOnlyTheToolsThatAreNotKept(t *testing.T) {
	got, err := io.ReadAll(Filter(onlyA).Events(iotest.OneByteReader(strings.NewReader(stream))))
	if want := ": hello\nevent: message\nid: 7\ndata: {\"result\":{\"nextCursor\":\"c\",\"tools\":[{\"name\":\"a\"}]}}\n\ndata: {\"id\": 2}\n\n"; err != nil || string(got) != want {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzEvents(f *testing.F) {
	f.Add([]byte(stream))
	f.Fuzz(func(t *testing.T, body []byte) {
		whole, _ := io.ReadAll(Filter(onlyA).Events(bytes.NewReader(body)))
		if pieces, _ := io.ReadAll(Filter(onlyA).Events(iotest.OneByteReader(bytes.NewReader(body)))); !bytes.Equal(whole, pieces) {
			t.Errorf("%q in one piece, %q in many", whole, pieces)
		}
	})
}

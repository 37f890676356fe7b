package loop

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"postern/internal/lang/tooling"
	"postern/internal/test/fakemodel"
)

const secret = `s3cr"et-value`

// trial is one run, and its toolbox: ping and log succeed, trip ends the session, and the rest is refused.
type trial struct {
	Config
	*testing.T
	ollama    *fakemodel.Model
	transport http.RoundTripper
	ctx       context.Context
	stop      context.CancelCauseFunc

	progress, transcript strings.Builder
	calls                []tooling.Call
	digests              []string
	// budget is zero for none.
	budget, spent int
}

func newTrial(t *testing.T, replies ...fakemodel.Reply) *trial {
	r := &trial{T: t, ollama: fakemodel.NewModel(replies...)}
	r.transport = r.ollama.Transport()
	r.ctx, r.stop = context.WithCancelCause(t.Context())
	r.Config = Config{Ollama: &url.URL{Scheme: "http", Host: "ollama.test"}, Task: "Is the host up?", Tools: r, Progress: &r.progress, Transcript: &r.transcript}
	return r
}

func inBothModes(t *testing.T, replies []fakemodel.Reply, test func(*trial)) {
	for _, mode := range []string{"schema", "native"} {
		t.Run(mode, func(t *testing.T) {
			r := newTrial(t, replies...)
			r.Native = mode == "native"
			test(r)
		})
	}
}

func (r *trial) answers(want string) {
	r.Helper()
	if got, err := run(r.ctx, r.Config, r.transport); got != want || err != nil {
		r.Fatalf("got %q, %v; want %q\n%s", got, err, want, &r.progress)
	}
}

func (r *trial) fails(texts ...string) error {
	r.Helper()
	answer, err := run(r.ctx, r.Config, r.transport)
	if answer != "" || err == nil {
		r.Fatalf("got %q, %v; want an error", answer, err)
	}
	r.holds(err.Error(), texts...)
	return err
}

func (r *trial) holds(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.Errorf("no %q in %s", part, text)
		}
	}
}

// made checks how many requests the model got, and how many calls the toolbox.
func (r *trial) made(chats, calls int) {
	r.Helper()
	if len(r.ollama.Chats()) != chats || len(r.calls) != calls {
		r.Fatalf("%d requests and the calls %q, want %d and %d", len(r.ollama.Chats()), r.calls, chats, calls)
	}
}

// offered lists the tools that a request let the model call.
func offered(chat fakemodel.Chat) string {
	var names []string
	for _, tool := range chat.Tools {
		names = append(names, tool.Function.Name)
	}
	var schema struct {
		AnyOf []struct {
			Properties struct{ Tool *struct{ Const string } }
		}
	}
	_ = json.Unmarshal(chat.Format, &schema)
	for _, form := range schema.AnyOf {
		if form.Properties.Tool != nil {
			names = append(names, form.Properties.Tool.Const)
		}
	}
	return strings.Join(names, " ")
}

func (*trial) Offers() []tooling.Offer {
	return []tooling.Offer{
		{Name: "log", Description: "Write a line.", Schema: json.RawMessage(`{"type":"object"}`)},
		{Name: "ping", Description: "Ping a host.", Schema: json.RawMessage(`{"type":"object","properties":{` +
			`"target":{"type":"string","pattern":"^\\d+$"},"flags":{"type":"array","items":{"type":"string","maxLength":4096}}},"required":["target"]}`)},
	}
}

func (r *trial) Call(_ context.Context, call tooling.Call) (tooling.Result, error) {
	r.calls = append(r.calls, call)
	switch {
	case call.Tool == "trip":
		r.stop(tooling.ErrKilled)
		return tooling.Result{}, tooling.ErrKilled
	case call.Tool != "ping" && call.Tool != "log", call.Planned != "" && call.Planned != call.Tool:
		return tooling.Result{Status: tooling.StatusRefused, Refusal: "not that tool", Report: "refused: not that tool"}, nil
	}
	return tooling.Result{Output: "pong\n", Report: "<untrusted>\npong\n</untrusted>"}, nil
}

func (r *trial) Begin(_, _, digest string) error {
	r.digests = append(r.digests, digest)
	return nil
}

func (r *trial) Allowance() int {
	if r.budget == 0 {
		return -1
	}
	return r.budget - r.spent
}

func (r *trial) Spend(tokens int) error {
	if r.spent += tokens; r.budget > 0 && r.spent > r.budget {
		r.stop(tooling.ErrKilled)
		return tooling.ErrKilled
	}
	return nil
}

func (*trial) Mask(text string) string {
	return strings.NewReplacer(secret, "[secret]", "\x1b", "").Replace(text)
}

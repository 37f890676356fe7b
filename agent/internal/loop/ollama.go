package loop

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/ollama/ollama/api"
	"github.com/ollama/ollama/types/model"
	"golang.org/x/mod/semver"

	"postern/internal/plain"
)

// maxReply bounds the text of one reply, in bytes.
const maxReply = 1 << 20

// oldestOllama is the first release that can be told not to drop the start of the context.
const oldestOllama = "0.12.6"

// parseFailure matches the errors of Ollama's parsers of tool calls, which have no code.
var parseFailure = regexp.MustCompile(`(?i)pars(?:e|ing)\b|tool call|function (?:name|call)|XML syntax|invalid character|end of JSON|arg(?:_key|ument)|^tool .* not (?:found|declared)`)

// checkVersion takes the server's word. A build from source, or a proxy in front of it, may have none to give.
func (l *loop) checkVersion(ctx context.Context) error {
	ctx, link := l.connect(ctx)
	defer link.close()
	version, _ := link.client.Version(ctx) // the request after this one has the error
	release, _, _ := strings.Cut("v"+version, "-")
	switch {
	case !semver.IsValid(release) || release == "v0.0.0":
		l.journal.print(fmt.Sprintf("postern: the server does not say its version; an Ollama before %s drops the start of a full context without a word\n", oldestOllama))
	case semver.Compare(release, "v"+oldestOllama) < 0:
		return fmt.Errorf("the server at %s is Ollama %s, which drops the start of a full context without a word, and the ground rules with it: upgrade it to %s or later",
			l.Ollama.Redacted(), l.quote(version), oldestOllama)
	}
	return nil
}

// identify checks that the model is installed, local and the one that is pinned, and
// returns its digest. It runs before each request, since a pull can replace a model at any time.
func (l *loop) identify(ctx context.Context, request *api.ChatRequest) (digest string, err error) {
	name := model.ParseName(l.Model)
	// Ollama forwards such a name without a look at what is installed.
	if tag := strings.ToLower(name.Tag); tag == "cloud" || strings.HasSuffix(tag, "-cloud") {
		return "", l.remote()
	}
	ctx, link := l.connect(ctx)
	defer link.close()
	list, err := link.client.List(ctx)
	if err != nil {
		return "", l.explain(ctx, err)
	}
	builds := slices.DeleteFunc(list.Models, func(m api.ListModelResponse) bool { return !model.ParseName(m.Name).EqualFold(name) })
	pinned := slices.IndexFunc(builds, func(m api.ListModelResponse) bool {
		return strings.HasPrefix(strings.TrimPrefix(m.Digest, "sha256:"), l.ModelDigest)
	})
	switch {
	case len(builds) == 0:
		return "", l.missing()
	case slices.ContainsFunc(builds, func(m api.ListModelResponse) bool { return m.RemoteHost != "" || m.RemoteModel != "" }):
		return "", l.remote()
	case pinned < 0:
		return "", fmt.Errorf("model %s has the digest %s, but the policy pins %s: restore the model, or change model_digest if you trust the new one",
			l.Model, l.quote(builds[0].Digest), l.ModelDigest)
	case len(builds) > 1 && l.ModelDigest != "":
		// One name can have a build for each of Ollama's runners.
		request.Runner = builds[pinned].Details.Runner
	}
	return builds[pinned].Digest, nil
}

// ask streams one reply, and spends its tokens as they come.
func (l *loop) ask(ctx context.Context, request *api.ChatRequest) (reply, error) {
	ctx, link := l.connect(ctx)
	defer link.close()
	var (
		text, thinking strings.Builder
		calls          []api.ToolCall
		last           api.ChatResponse
		tokens         int
	)
	err := link.client.Chat(ctx, request, func(chunk api.ChatResponse) error {
		last = chunk
		text.WriteString(chunk.Message.Content)
		thinking.WriteString(chunk.Message.Thinking)
		calls = append(calls, chunk.Message.ToolCalls...)
		// A chunk holds at least one token. Only the last has the true count.
		count := 0
		if chunk.Message.Content != "" || chunk.Message.Thinking != "" || len(chunk.Message.ToolCalls) > 0 {
			count = 1
		}
		count = max(count, chunk.EvalCount-tokens)
		tokens += count
		if err := l.Tools.Spend(count); err != nil {
			link.cancel(err)
		} else if text.Len()+thinking.Len() > maxReply {
			link.cancel(errTooLong)
		} else {
			l.journal.generated(tokens)
		}
		return context.Cause(ctx)
	})
	status, failed := errors.AsType[api.StatusError](err)
	switch {
	case ctx.Err() == nil && err != nil && request.Tools != nil && link.wellFormed() && (!failed || status.StatusCode == http.StatusInternalServerError) &&
		parseFailure.MatchString(err.Error()):
		return reply{unparsed: true}, nil
	case ctx.Err() != nil || err != nil && !link.broken:
		return reply{}, l.explain(ctx, err)
	case err != nil || !last.Done:
		return reply{}, l.cut()
	case last.DoneReason == "length":
		return reply{}, l.full()
	}
	r := reply{message: api.Message{Role: "assistant", Content: text.String(), Thinking: thinking.String()}}
	if l.Native && len(calls) > 0 {
		// One step at a time: the model finds only its first call in the context, and can repeat the others.
		r.message.ToolCalls, r.arguments = calls[:1], firstArguments(link.received.Bytes())
	}
	return r, nil
}

// firstArguments finds the first native call's arguments in a stream. The client's own
// type for them has lost repeated keys, and the last digits of large numbers.
func firstArguments(stream []byte) json.RawMessage {
	for line := range bytes.Lines(stream) {
		var chunk struct {
			Message struct {
				Calls []struct {
					Function struct{ Arguments json.RawMessage }
				} `json:"tool_calls"`
			}
		}
		if json.Unmarshal(line, &chunk) == nil && len(chunk.Message.Calls) > 0 {
			return chunk.Message.Calls[0].Function.Arguments
		}
	}
	return nil
}

// explain gives a failed request its cause and its fix.
func (l *loop) explain(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	var down unreachable
	var refused api.StatusError
	said := err.Error()
	if errors.As(err, &refused) {
		said = refused.ErrorMessage
	}
	switch {
	case errors.As(err, &down):
		return fmt.Errorf("cannot reach Ollama at %s (%s): start it with `ollama serve`, or give its address with --ollama", l.Ollama.Redacted(), l.quote(down.Error()))
	case strings.Contains(said, "context length") || strings.Contains(said, "context size"):
		return l.full()
	case strings.Contains(said, "does not support tools"):
		return fmt.Errorf("model %s has no tool support: use --tool-calling schema, which works with any chat model", l.Model)
	case refused.StatusCode == http.StatusNotFound && strings.HasPrefix(said, "model "):
		return l.missing()
	case refused.StatusCode == http.StatusForbidden && said == "":
		return fmt.Errorf("the server at %s answered 403 Forbidden, as Ollama does to a host name that it does not know: give --ollama its IP address, or check the proxy in front of it", l.Ollama.Redacted())
	case refused.StatusCode/100 == 3:
		return fmt.Errorf("the server at %s answered with a redirect, which could send the context elsewhere: give --ollama the final address", l.Ollama.Redacted())
	case refused.StatusCode != 0:
		said = refused.Error()
	}
	return fmt.Errorf("the request to %s failed (%s): check that --ollama names an Ollama server, and read its log", l.Ollama.Redacted(), l.quote(said))
}

// quote makes the server's words safe for one line of an error. They can repeat the model's.
func (l *loop) quote(text string) string {
	return plain.Clip(plain.Text(l.Tools.Mask(text)), 300)
}

func (l *loop) missing() error {
	return fmt.Errorf("model %s is not installed at %s: run `ollama pull %[1]s`, or choose one from `ollama list` with --model", l.Model, l.Ollama.Redacted())
}

func (l *loop) remote() error {
	return fmt.Errorf("model %s runs on another machine, so Ollama would send it the whole context: choose a local model from `ollama list`", l.Model)
}

func (l *loop) cut() error {
	return fmt.Errorf("the reply from %s was cut off, and none of it was used: read Ollama's log, as the model may have run out of memory", l.Ollama.Redacted())
}

func (l *loop) full() error {
	return fmt.Errorf("the model's context is full (context_tokens is %d): raise that in the agent block, up to the length that `ollama show %s` gives, or narrow the task or the tools' output",
		l.ContextTokens, l.Model)
}

// Package loop asks a model that Ollama serves for one step at a time, and hands
// each call to the guarded tools. It must never judge or run a call itself, show
// a model's words unmasked, or send or show anything once its context has ended.
package loop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/ollama/ollama/api"

	"postern/internal/lang/tooling"
	"postern/internal/plain"
)

const (
	defaultModel   = "qwen2.5:7b"
	defaultSteps   = 20
	defaultContext = 16384
	// noTool is what a plan allows after its last step. No tool can have this name.
	noTool = "(none)"
)

// ErrOutOfSteps is the end of a run in which the model never answered.
var ErrOutOfSteps = errors.New("the model ran out of steps")

// Config is one run.
type Config struct {
	Ollama *url.URL
	// Agent's zero fields mean the defaults.
	tooling.Agent
	Task string
	// Native uses Ollama's tool API in place of a schema. Plan has the model commit to its tools first.
	Native, Plan bool
	Tools        tooling.Toolbox
	Progress     io.Writer
	// Transcript may be nil.
	Transcript io.Writer
}

// Run gives the model its task, and returns its answer, masked. Once ctx has
// ended, the error is its cause.
func Run(ctx context.Context, c Config) (answer string, err error) {
	// This transport heeds no proxy variable, which could send the context elsewhere.
	transport := &http.Transport{DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext}
	defer transport.CloseIdleConnections()
	return run(ctx, c, transport)
}

func run(ctx context.Context, c Config, transport http.RoundTripper) (string, error) {
	c.Model = cmp.Or(c.Model, defaultModel)
	c.MaxSteps = cmp.Or(c.MaxSteps, defaultSteps)
	c.ContextTokens = cmp.Or(c.ContextTokens, defaultContext)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	l := &loop{Config: c, transport: transport, repeats: repeats{}, journal: &journal{Config: c, ctx: ctx, stop: stop}}
	answer, err := l.converse(ctx)
	if err != nil && !errors.Is(err, tooling.ErrKilled) {
		l.journal.failed(err)
	}
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return "", err
	}
	return answer, nil
}

// loop is the state of one run. The model's context is in messages and nowhere else.
type loop struct {
	Config
	transport http.RoundTripper
	journal   *journal
	messages  []api.Message
	// plan holds the steps still to take, once planned is set.
	plan    []plannedStep
	planned bool
	repeats repeats
	// stuck says that a call was held back as a repeat, so that only an answer is left.
	stuck bool
	// digest is that of the model, as the log has it.
	digest *string
}

type plannedStep struct {
	Tool    string `json:"tool"`
	Purpose string `json:"purpose"`
}

func (l *loop) converse(ctx context.Context) (string, error) {
	l.say("system", l.systemPrompt())
	l.say("user", l.opening())
	opening := len(l.messages)
	for step := 1; step <= l.MaxSteps; step++ {
		request, err := l.request(step)
		if err != nil {
			return "", err
		}
		digest, err := l.identify(ctx, request)
		if err != nil {
			return "", err
		}
		if err := l.introduce(ctx, digest); err != nil {
			return "", err
		}
		l.journal.asking(step, digest)
		reply, err := l.ask(ctx, request)
		if err != nil {
			return "", err
		}
		if !reply.unparsed {
			l.messages = append(l.messages, reply.message)
		}
		switch move, err := l.interpret(reply, step); {
		case err != nil:
			l.journal.malformed(reply.message.Content, err)
			l.say("user", fmt.Sprintf("Nothing was done, because %v. Reply again.", err))
		case move.Answer != nil:
			l.journal.answered(*move.Answer)
			return l.Tools.Mask(*move.Answer), nil
		case move.Plan != nil:
			l.journal.planned(move.Plan)
			// Each step restates its part of the plan. With the whole in view, a small model writes it again.
			l.plan, l.planned, l.messages = move.Plan, true, l.messages[:opening]
		default:
			if err := l.call(ctx, tooling.Call{Tool: move.Tool, Arguments: move.Arguments, Planned: l.only()}); err != nil {
				return "", err
			}
		}
	}
	return "", fmt.Errorf("%w: no answer after %s; narrow the task, or raise --max-steps or max_steps in the agent block",
		ErrOutOfSteps, plain.Count(l.MaxSteps, "step"))
}

// introduce records the model before its first request, and again if a pull has replaced it.
func (l *loop) introduce(ctx context.Context, digest string) error {
	if l.digest != nil && *l.digest == digest {
		return nil
	}
	if l.digest == nil {
		if err := l.checkVersion(ctx); err != nil {
			return err
		}
	}
	l.digest = &digest
	return l.Tools.Begin(l.Task, l.Model, digest)
}

func (l *loop) call(ctx context.Context, call tooling.Call) error {
	if !l.Plan && (l.stuck || l.repeats.exhausted(call)) { // a plan bounds its calls by itself
		return l.holdBack(call)
	}
	l.journal.calling(call)
	if err := context.Cause(ctx); err != nil {
		return err
	}
	result, err := l.Tools.Call(ctx, call)
	if err != nil {
		return err
	}
	l.journal.returned(call, result)
	l.reply(call, result.Report+l.nextMove(result, l.repeats.add(call, result)))
	if len(l.plan) > 0 && result.Refusal == "" {
		l.plan = l.plan[1:]
	}
	return nil
}

// holdBack gives a model that goes round in a circle one chance to answer.
func (l *loop) holdBack(call tooling.Call) error {
	if l.stuck {
		return fmt.Errorf("%w: it repeats one call, and does not answer; narrow the task, or choose another model", ErrOutOfSteps)
	}
	l.stuck = true
	why := fmt.Errorf("that call has given the same result %d times", maxRepeats)
	l.journal.malformed(call.Tool+" "+string(call.Arguments), why)
	l.reply(call, fmt.Sprintf("Nothing was done, because %v. Now answer from what you have: %s", why, l.Task))
	return nil
}

func (l *loop) reply(to tooling.Call, text string) {
	if l.Native {
		l.messages = append(l.messages, api.Message{Role: "tool", ToolName: to.Tool, Content: text})
	} else {
		l.say("user", text) // the template of a model with no tool support drops the role "tool"
	}
}

func (l *loop) say(role, text string) {
	l.messages = append(l.messages, api.Message{Role: role, Content: text})
}

func (l *loop) planning() bool { return l.Plan && !l.planned }

// room is how many steps a plan made at this step may have, leaving one for the answer.
func (l *loop) room(step int) int { return max(l.MaxSteps-step-1, 0) }

// only is the one tool that this step may use, or "" for any.
func (l *loop) only() string {
	switch {
	case l.stuck:
		return noTool
	case !l.Plan:
		return ""
	case len(l.plan) == 0:
		return noTool
	}
	return l.plan[0].Tool
}

func (l *loop) offers() []tooling.Offer {
	only := l.only()
	return slices.DeleteFunc(slices.Clone(l.Tools.Offers()), func(o tooling.Offer) bool { return only != "" && o.Name != only })
}

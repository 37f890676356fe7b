package loop

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"time"

	"postern/internal/lang/tooling"
	"postern/internal/plain"
)

const (
	transcriptVersion = 1
	tokensPerDot      = 16
	// shownBytes bounds a model's words in a line of progress. The transcript has them all.
	shownBytes = 400
)

// entry is a line of the transcript.
type entry struct {
	Version int       `json:"v"`
	Time    time.Time `json:"time"`
	Step    int       `json:"step,omitempty"`
	Kind    string    `json:"kind"`

	Model       string        `json:"model,omitempty"`
	Digest      string        `json:"digest,omitempty"`
	ToolCalling string        `json:"tool_calling,omitempty"`
	Plan        []plannedStep `json:"plan,omitzero"`
	Tool        string        `json:"tool,omitempty"`
	Arguments   string        `json:"arguments,omitempty"`
	Status      *int          `json:"status,omitempty"`
	Reason      string        `json:"reason,omitempty"`
	Text        string        `json:"text,omitempty"`
	Tokens      int           `json:"tokens,omitempty"`
}

// journal writes the progress and the transcript, until ctx ends. It shows a reply only
// when it is whole, because a secret that arrives in pieces cannot be masked piece by piece.
type journal struct {
	Config
	ctx  context.Context
	stop context.CancelCauseFunc

	step, tokens int
	// waiting is set while the step's line of dots is open.
	waiting bool
}

func (j *journal) asking(step int, digest string) {
	if step == 1 {
		start := entry{Kind: "task", Model: j.Model, Digest: digest, ToolCalling: "schema", Text: j.Tools.Mask(j.Task)}
		if j.Native {
			start.ToolCalling = "native"
		}
		j.record(start)
	}
	j.step, j.tokens, j.waiting = step, 0, true
	j.print(fmt.Sprintf("step %d: asking %s ", step, j.Model))
}

func (j *journal) generated(tokens int) {
	if tokens/tokensPerDot > j.tokens/tokensPerDot {
		j.print(".")
	}
	j.tokens = tokens
}

func (j *journal) planned(plan []plannedStep) {
	masked := []plannedStep{}
	for _, step := range plan {
		masked = append(masked, plannedStep{step.Tool, j.Tools.Mask(step.Purpose)})
	}
	j.record(entry{Kind: "plan", Plan: masked})
	j.show("plan of " + plain.Count(len(plan), "step"))
	for i, step := range masked {
		j.show(fmt.Sprintf("%d. %s: %s", i+1, step.Tool, step.Purpose))
	}
}

func (j *journal) calling(call tooling.Call) {
	e := entry{Kind: "call", Tool: j.Tools.Mask(call.Tool), Arguments: j.maskJSON(string(call.Arguments))}
	j.record(e)
	j.show(e.Tool + " " + lineBreak.ReplaceAllString(e.Arguments, " "))
}

func (j *journal) returned(call tooling.Call, result tooling.Result) {
	j.record(entry{Kind: "result", Tool: j.Tools.Mask(call.Tool), Status: &result.Status, Reason: result.Refusal, Text: result.Report})
	for _, note := range result.Notes {
		j.show(note)
	}
	if result.Refusal != "" {
		j.show(result.Refusal)
	} else {
		j.show(fmt.Sprintf("exit status %d, %s of output", result.Status, plain.Count(len(result.Output)+len(result.Errors), "byte")))
	}
}

func (j *journal) malformed(text string, reason error) {
	j.record(entry{Kind: "malformed", Reason: reason.Error(), Text: j.maskJSON(text)})
	j.show(reason.Error())
}

func (j *journal) answered(text string) {
	j.record(entry{Kind: "answer", Text: j.Tools.Mask(text)})
}

func (j *journal) failed(err error) {
	j.record(entry{Kind: "error", Reason: err.Error()})
}

var (
	jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	lineBreak  = regexp.MustCompile(`\s*\n\s*`)
)

// maskJSON masks text that may be JSON, where escapes could hide a secret from Mask.
func (j *journal) maskJSON(text string) string {
	return j.Tools.Mask(jsonString.ReplaceAllStringFunc(text, func(literal string) string {
		var value string
		if json.Unmarshal([]byte(literal), &value) != nil {
			return literal
		}
		return string(encode(j.Tools.Mask(value)))
	}))
}

// record gives the step's tokens to its first entry. A transcript that cannot be written ends the run.
func (j *journal) record(e entry) {
	if j.waiting {
		j.waiting, e.Tokens = false, j.tokens
		j.print(" " + plain.Count(j.tokens, "token") + "\n")
	}
	if j.Transcript == nil || j.ctx.Err() != nil {
		return
	}
	e.Version, e.Time, e.Step = transcriptVersion, time.Now().UTC(), j.step
	if _, err := j.Transcript.Write(append(encode(e), '\n')); err != nil {
		j.stop(fmt.Errorf("cannot write the transcript: %w", err))
	}
}

// show keeps text to one line, so that a model cannot forge another.
func (j *journal) show(text string) {
	j.print("  " + plain.Clip(plain.Text(text), shownBytes) + "\n")
}

func (j *journal) print(text string) {
	if j.ctx.Err() == nil {
		fmt.Fprint(j.Progress, text)
	}
}

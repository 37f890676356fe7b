// Package toolguard checks a tool call before it runs, and its output afterwards.
// It must never pass on a byte of a model's that it has not parsed, and never
// look a name up before the signatures have passed it.
package toolguard

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"

	"postern/internal/lang/signature"
	"postern/internal/lang/tooling"
	"postern/internal/plain"
	"postern/rules"
)

// Refusal says why a call must not run.
type Refusal struct {
	Reason rules.Reason
	Param  string
	// Why holds nothing that the model wrote, and so can go into the log.
	Why string
	// Value is the part of the call that is at fault, unless that may be a secret.
	Value string
	// Signature is set with rules.ReasonSignature.
	Signature *signature.Signature
}

// Explain words the refusal for the model, and for a person.
func (r *Refusal) Explain(tool string) string {
	text := fmt.Sprintf("tool %q refused", plain.Clip(tool, 80))
	if r.Param != "" {
		text += fmt.Sprintf(": parameter %q", plain.Clip(r.Param, 80))
	}
	if r.Value != "" {
		text += fmt.Sprintf(" (%q)", plain.Clip(r.Value, 120))
	}
	return fmt.Sprintf("%s: %s (%s)", text, plain.Text(r.Why), r.Reason)
}

// Guard checks the calls of one tool.
type Guard struct {
	Tool *tooling.Tool
	// Policy is narrowed to the tool.
	Policy     *rules.Policy
	Signatures signature.Set
	// Resolve looks up a name that the policy lets the tool look up.
	Resolve func(context.Context, rules.Name) ([]netip.Addr, error)
}

// Downgrade is a value that was replaced by its rewrite.
type Downgrade struct{ Param, From, To string }

// Passed is a call that may run: as Args, as Request, or for a built-in tool from its Values.
type Passed struct {
	Values     values
	Args       []string
	Request    *http.Request
	Downgrades []Downgrade
	// BareFlags holds those that were given no value.
	BareFlags []string
}

// values holds each parameter's text: one entry, or any number for a list.
type values map[string][]string

// Check returns either the call to run or a refusal.
func (g Guard) Check(ctx context.Context, arguments json.RawMessage) (call Passed, refusal *Refusal) {
	call.Values, refusal = decode(g.Tool, arguments)
	if refusal != nil {
		return Passed{}, refusal
	}
	// The signatures come first, so that no refusal quotes a secret.
	refusal = g.checkSignatures(call.Values)
	if refusal != nil {
		return Passed{}, refusal
	}
	call.Downgrades, refusal = g.checkValues(call.Values)
	if refusal != nil {
		return Passed{}, refusal
	}
	words := expand(g.Tool, call.Values)
	refusal = checkFlags(g.Tool, words)
	if refusal != nil {
		return Passed{}, refusal
	}
	refusal = g.checkPlaces(ctx, call.Values)
	if refusal != nil {
		return Passed{}, refusal
	}
	call.BareFlags = bareFlags(words)
	for _, w := range words {
		call.Args = append(call.Args, w.text)
	}
	if g.Tool.HTTP != nil {
		call.Request, refusal = request(ctx, g.Tool, call.Values)
	}
	return call, refusal
}

package tooling

import (
	"context"
	"encoding/json"
	"errors"
	"syscall"
)

// The exit statuses of a call that are not the tool's own.
const (
	StatusRefused   = 121
	StatusKilled    = 122
	StatusOutOfTime = 124
	StatusFailed    = 125
)

// ErrKilled is the cause with which the kill switch ends a session's work.
var ErrKilled = errors.New("the kill switch ended the session")

// Interrupted is the cause with which a signal ends a session's work.
type Interrupted syscall.Signal

func (i Interrupted) Error() string { return syscall.Signal(i).String() }

// Offer is a tool as a model sees it.
type Offer struct {
	Name, Description string
	// Schema is the JSON Schema of its arguments, an object. Its properties are in the policy's order.
	Schema json.RawMessage
}

// Call is what a model asks for. Nothing in it has been checked.
type Call struct {
	Tool      string
	Arguments json.RawMessage
	// Planned, if set, is the only tool that this step may use.
	Planned string
}

// Result is the end of a call. All of its text is safe to show.
type Result struct {
	// Status is the tool's exit status, StatusRefused or StatusOutOfTime.
	Status int
	// Refusal names the tool, the parameter and the reason, if the call did not run.
	Refusal string
	// Output and Errors are what the tool wrote to its two streams: bounded, cleaned and masked.
	Output, Errors string
	// Notes holds postern's own remarks, such as a downgraded value or a refused flow.
	Notes []string
	// Report is all of the above as a model must get it, with the tool's text marked as untrusted data.
	Report string
}

// Toolbox is the guarded tools of one session.
type Toolbox interface {
	Offers() []Offer
	// Begin records the task, and the model that is to do it.
	Begin(task, model, digest string) error
	// Call checks, runs and records one call. A refusal is a Result. An error ends
	// the session: it is ErrKilled, the context's cause, or a failure of postern.
	Call(context.Context, Call) (Result, error)
	// Allowance is how many more tokens the model may generate, or -1 for any number.
	Allowance() int
	// Spend counts generated tokens, and returns ErrKilled if they exceed the budget.
	Spend(tokens int) error
	// Mask hides the secrets in text that a model wrote, and strips its terminal controls.
	Mask(string) string
}

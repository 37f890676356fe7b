// Package executor runs one call of a tool in a sandbox of its own, behind a gate
// with that tool's rules. It trusts no check that came before it, and must never
// run a tool with less than all of its confinement.
package executor

import (
	"net/http"

	"postern/internal/lang/tooling"
	"postern/internal/session"
	"postern/rules"
)

// Job is one call. Each of its limits must be set.
type Job struct {
	Args []string
	// Request takes the place of Args for an http tool.
	Request *http.Request
	tooling.Confinement
	// Policy has been narrowed to this tool.
	Policy *rules.Policy
	// Session is the agent's whole session.
	Session *session.Session
	// Seal holds the host's paths that must be read-only, and Mask those that must
	// appear empty, whatever is granted.
	Seal, Mask []string
	// OthersWrite holds the write grants of the policy's other tools. A link that
	// leads out of one is not followed, since that tool may have made it.
	OthersWrite []string
	// Started, if set, is given the call's own session before the tool runs.
	Started func(*session.Session)
}

// Outcome is how a call ended.
type Outcome struct {
	// Status is the tool's own, 128 plus a signal, 126, 127 or [tooling.StatusOutOfTime].
	Status int
	// Output and Errors are raw. Each holds at most MaxOutput bytes and a margin.
	Output, Errors []byte
	// Truncated says that a stream was longer than MaxOutput.
	Truncated bool
	// Notes holds postern's remarks, such as which limit was hit. They may quote the tool's file names.
	Notes []string
	// Session is the call's own. It is nil only beside an error.
	Session *session.Session
}

// margin is kept beyond MaxOutput, so that a secret which straddles the cut can still be found and masked.
const margin = 4096

// head keeps the start of a stream, and takes the rest without keeping it.
type head struct {
	kept  []byte
	limit int64
}

func (h *head) Write(data []byte) (int, error) {
	room := h.limit + margin - int64(len(h.kept))
	h.kept = append(h.kept, data[:min(room, int64(len(data)))]...)
	return len(data), nil
}

func (h *head) overflowed() bool { return int64(len(h.kept)) > h.limit }

// Package tooling holds what a policy says about a model and its tools, and the
// words in which the runner's parts speak of a call. It must never run or read
// anything.
package tooling

import (
	"net/netip"
	"slices"
	"time"

	"postern/internal/lang/outline"
	"postern/internal/lang/signature"
)

// Config is the agent, tool and knowledge blocks of a policy.
type Config struct {
	Agent Agent
	// Tools is sorted by name.
	Tools []*Tool
	// Knowledge is nil if the policy has no such block.
	Knowledge *Knowledge
	// MaxCost is limits.cost, or zero for no cap.
	MaxCost int64
	// Signatures is the signature blocks, by name.
	Signatures []signature.Signature
}

// Tool returns the named tool, or nil.
func (c *Config) Tool(name string) *Tool {
	if i := slices.IndexFunc(c.Tools, func(t *Tool) bool { return t.Name == name }); i >= 0 {
		return c.Tools[i]
	}
	return nil
}

// Agent is the agent block. What was left out is zero.
type Agent struct {
	Model string
	// ModelDigest is 12 to 64 digits of lower-case hex, with no "sha256:".
	ModelDigest   string
	MaxSteps      int
	ContextTokens int
	// Instructions is the operator's addition to the system prompt.
	Instructions string
}

// Knowledge is the knowledge block.
type Knowledge struct {
	// Snapshot is an absolute path.
	Snapshot string
	// PublicKeys holds minisign public keys, in base64. One must have signed the snapshot.
	PublicKeys []string
	// Tool describes the search as a tool with the one parameter "query". It is in Config.Tools too.
	Tool       *Tool
	MaxResults int
}

// Tool is a tool block, with its defaults filled in.
type Tool struct {
	Name, Description, Position string
	// A tool has Command or HTTP, or neither if it is the knowledge search.
	Command []Text
	HTTP    *HTTP
	// Params is in the order in which they were written.
	Params []*Param

	Rules    []string
	Tainting outline.Tainting
	// Scope is nil if the tool has none.
	Scope []netip.Prefix
	// AllowFlags is nil if every flag outside DenyFlags is allowed.
	AllowFlags, DenyFlags []string
	// MaxCalls is zero for no cap.
	MaxCalls, Cost int64

	Confinement
}

// Param returns the named parameter, or nil.
func (t *Tool) Param(name string) *Param {
	if i := slices.IndexFunc(t.Params, func(p *Param) bool { return p.Name == name }); i >= 0 {
		return t.Params[i]
	}
	return nil
}

// Confinement is what one call of a tool may use.
type Confinement struct {
	MaxRuntime time.Duration
	// MaxOutput and MaxMemory are in bytes.
	MaxOutput, MaxMemory int64
	MaxProcesses         int
	// SeccompProfile is the absolute path of an OCI profile, or empty for the built-in allowlist.
	SeccompProfile string
	// Executables holds the names or paths of what the tool may run besides its first word.
	Executables []string
	// Read and Write are paths as written: they may be relative to the working directory, or begin with "~".
	Read, Write []string
}

// HTTP is the http block of a tool.
type HTTP struct {
	Method  string
	URL     Text
	Headers map[string]Text
	// Body is nil if there is none.
	Body *Body
}

// Body is a value to be sent as JSON: Fields, Items, a Literal of JSON, or else Text.
type Body struct {
	Fields  map[string]Body
	Items   []Body
	Literal string
	Text    Text
}

// Text is a string with parameters in it.
type Text []Part

// Part is a parameter, if Param is set, or else literal text.
type Part struct{ Literal, Param string }

// Only gives the parameter that is the whole of the text, or "".
func (t Text) Only() string {
	if len(t) != 1 {
		return ""
	}
	return t[0].Param
}

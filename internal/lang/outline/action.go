package outline

import (
	"regexp"
	"strings"
)

// Payload is a kind of request body that a rule looks into.
type Payload uint8

// The payloads. Of two that a request could be, it is read as the later.
const (
	// Calls is the JSON-RPC of an MCP client, and Push the commands of a git push.
	Calls Payload = iota + 1
	Push
)

// Action is one thing that a request's body asks for, or a pattern of such. It is empty while the body is unread.
type Action string

// How an action begins. The name of a ref or a tool follows.
const (
	Update Action = "update "
	Delete Action = "delete "
	Invoke Action = "call "
)

// The actions that every rule for their payload admits.
const (
	// Formality asks for no data: a handshake, a list of tools, or nothing at all.
	Formality Action = "formality"
	// OtherCall is any other message of MCP that calls no tool.
	OtherCall Action = "other"
)

// Name is the ref or the tool. It is empty if there is none.
func (a Action) Name() string {
	_, name, _ := strings.Cut(string(a), " ")
	return name
}

// Is reports whether the action begins so.
func (a Action) Is(verb Action) bool { return strings.HasPrefix(string(a), string(verb)) }

// Fragment spells the action as the end of a target does, with a deletion as in git's refspecs.
func (a Action) Fragment() string {
	switch {
	case a.Name() == "":
		return ""
	case a.Is(Delete):
		return "#:" + a.Name()
	}
	return "#" + a.Name()
}

// Matcher compiles patterns. In a branch's, one star stops at a slash and two do not.
func Matcher(patterns []Action) *regexp.Regexp {
	var each []string
	for _, p := range patterns {
		star := "[^/]*"
		if p.Is(Invoke) {
			star = ".*"
		}
		each = append(each, strings.NewReplacer(`\*\*`, ".*", `\*`, star).Replace(regexp.QuoteMeta(string(p))))
	}
	return regexp.MustCompile("^(?:" + strings.Join(each, "|") + ")$")
}

// Credential is something in a request by which a server could know an account.
type Credential struct {
	// Header is in canonical form. If it is empty, Query names a parameter.
	Header, Query string
	// Usual says that servers at large take credentials there, and not only one secret's.
	Usual bool
	// Secret names the block whose placeholder it is, and is empty if it is anything else.
	Secret string
}

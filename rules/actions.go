package rules

import (
	"net/http"
	"regexp"
	"strings"

	"postern/internal/lang/outline"
	"postern/rules/internal/syntax"
)

// actions limits a request to some of what its body can ask for. The zero value is no limit.
type actions struct {
	payload  outline.Payload
	patterns []outline.Action
	matcher  *regexp.Regexp
}

func newActions(payload outline.Payload, patterns []outline.Action) actions {
	return actions{payload, patterns, outline.Matcher(patterns)}
}

// admit lets an unread body pass, so that it can be read.
func (a actions) admit(asked outline.Action) bool {
	return a.payload == 0 || asked == "" || asked == outline.Formality ||
		asked == outline.OtherCall && a.payload == outline.Calls || a.matcher.MatchString(string(asked))
}

func notAllowed(a outline.Action) Reason {
	if a.Is(outline.Update) || a.Is(outline.Delete) {
		return ReasonRefNotAllowed
	}
	return ReasonToolNotAllowed
}

func parseBranch(text string) (outline.Action, error) {
	name := strings.TrimPrefix(text, "refs/heads/")
	if name == "" || len(name) > 255 || regexp.MustCompile(`[\x00-\x20\x7f~^:?\[\\]|\.\.|\*\*\*|//|^/|/$|^refs/`).MatchString(name) {
		return "", syntax.Wrong(text, "is not the name of a branch", `write one such as "fix" or "agent/**"; no tag can be allowed here`)
	}
	return outline.Update + outline.Action("refs/heads/"+name), nil
}

func parseToolName(text string) (outline.Action, error) {
	if !regexp.MustCompile(`^[\w.:/*-]{1,128}$`).MatchString(text) {
		return "", syntax.Wrong(text, "is not the name of an MCP tool", `write one such as "get_issue" or "search_*"`)
	}
	return outline.Invoke + outline.Action(text), nil
}

// mcp reads which tools a rule's requests may call.
func (d *decoder) mcp(v syntax.Value) (tools actions) {
	if !d.Expect(v, syntax.Map) {
		return tools
	}
	if len(v.Keys) != 1 || !strings.EqualFold(v.Keys[0].Text, "tools") {
		d.Report(v.Range, "mcp holds tools, and nothing else", `write mcp = { tools = ["search_*"] }`)
		return tools
	}
	return newActions(outline.Calls, syntax.Some(d.Reader, v.Items[0], parseToolName))
}

// limitCalls gives a rule the methods of MCP's transport, unless it has its own.
func (r *draft) limitCalls(tools actions) {
	if tools.payload == 0 {
		return
	}
	if r.requests == nil {
		r.requests = make([]request, 1)
	}
	r.requests[0].actions = tools
	if r.requests[0].methods == nil {
		r.requests[0].methods = []string{http.MethodGet, http.MethodPost, http.MethodDelete}
	}
}

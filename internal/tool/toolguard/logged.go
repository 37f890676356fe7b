package toolguard

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"postern/internal/audit"
	"postern/internal/lang/signature"
	"postern/internal/lang/tooling"
	"postern/internal/plain"
)

// Logged words a call's arguments for its record, whether or not they will pass. What is no
// JSON object is left out whole, since there is no telling which part of it must not be kept.
func Logged(config *tooling.Config, set signature.Set, call tooling.Call) string {
	var given map[string]json.RawMessage
	if len(call.Arguments) > tooling.MaxArguments || json.Unmarshal(call.Arguments, &given) != nil {
		return ""
	}
	tool, program := config.Tool(call.Tool), ""
	if tool != nil && len(tool.Command) > 0 && len(tool.Command[0]) > 0 {
		program = tool.Command[0][0].Literal
	}
	mask := func(text string) string { return Clean(set.Secrets(), text, math.MaxInt).Text }
	kept := map[string]json.RawMessage{}
	for name, raw := range given {
		if !isLogged(config, tool, program, name) {
			continue
		}
		var text string
		var list []string
		switch {
		case raw[0] == '"' && json.Unmarshal(raw, &text) == nil:
			raw = marshal(audit.Screen(mask(text)))
		case raw[0] == '[' && json.Unmarshal(raw, &list) == nil:
			for i := range list {
				list[i] = mask(list[i])
			}
			raw = marshal(audit.ScreenWords(program, list))
		case raw[0] == '[' || raw[0] == '{' || mask(string(raw)) != string(raw):
			raw = marshal(audit.Omitted)
		}
		kept[audit.Screen(mask(name))] = raw
	}
	// A secret may have been cut into pieces, of which none is found by itself.
	whole := marshal(kept)
	if mask(runTogether(tool, kept)) != runTogether(tool, kept) {
		return ""
	}
	return plain.Clip(unescapeMarkup.Replace(string(whole)), audit.MaxStory)
}

var unescapeMarkup = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&")

func runTogether(tool *tooling.Tool, arguments map[string]json.RawMessage) string {
	var all bytes.Buffer
	if tool != nil {
		for _, p := range tool.Params {
			if raw := arguments[p.Name]; raw != nil {
				all.WriteString(strings.Join(texts(p.Type, raw), ""))
			}
		}
	}
	return all.String()
}

// isLogged takes a name that the tool does not have for a misspelling of any that is kept out of the log.
func isLogged(config *tooling.Config, tool *tooling.Tool, program, name string) bool {
	if tool == nil {
		return !slices.ContainsFunc(config.Tools, func(other *tooling.Tool) bool {
			return other.Param(name) != nil && !isLogged(config, other, "curl", name)
		})
	}
	if p := tool.Param(name); p != nil {
		return !p.Unlogged && !isPayload(tool, program, p)
	}
	return !slices.ContainsFunc(tool.Params, func(p *tooling.Param) bool { return p.Unlogged || isPayload(tool, program, p) })
}

// isPayload reports whether a parameter goes into a query string, a header or a body.
func isPayload(tool *tooling.Tool, program string, p *tooling.Param) bool {
	uses := func(text tooling.Text) bool {
		return slices.ContainsFunc(text, func(part tooling.Part) bool { return part.Param == p.Name })
	}
	texts := tool.Command
	if h := tool.HTTP; h != nil {
		texts = []tooling.Text{h.URL}
		for _, header := range h.Headers {
			if uses(header) {
				return true
			}
		}
		if h.Body != nil && bodyUses(*h.Body, uses) {
			return true
		}
	}
	flag := ""
	for _, text := range texts {
		before := ""
		for _, part := range text {
			name, _, _ := strings.Cut(before, "=")
			if part.Param == p.Name && p.Type != tooling.Address &&
				(strings.Contains(before, "?") || audit.CarriesData(program, name) || audit.CarriesData(program, flag) && !strings.Contains(flag, "=")) {
				return true
			}
			before += part.Literal
		}
		flag = before
	}
	return false
}

func bodyUses(body tooling.Body, uses func(tooling.Text) bool) bool {
	for _, field := range body.Fields {
		if bodyUses(field, uses) {
			return true
		}
	}
	return uses(body.Text) || slices.ContainsFunc(body.Items, func(item tooling.Body) bool { return bodyUses(item, uses) })
}

package toolguard

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"postern/internal/lang/tooling"
	"postern/internal/reason"
)

const maxListEntries = 256

// decode reads a flat JSON object. Unmarshal would take the last of two equal
// keys, match keys in any letter case, and let null pass for anything.
func decode(tool *tooling.Tool, arguments json.RawMessage) (values, *Refusal) {
	bad := func(param, why string) (values, *Refusal) {
		return nil, &Refusal{Reason: reason.BadArguments, Param: param, Why: why}
	}
	arguments = bytes.TrimSpace(arguments)
	switch {
	case len(arguments) == 0, string(arguments) == "null": // as some clients say that there are none
		arguments = json.RawMessage("{}")
	case len(arguments) > tooling.MaxArguments:
		return bad("", fmt.Sprintf("the arguments are larger than %d KiB", tooling.MaxArguments>>10))
	case !utf8.Valid(arguments) || !json.Valid(arguments) || arguments[0] != '{':
		return bad("", "the arguments are not one JSON object")
	}
	given := values{}
	decoder := json.NewDecoder(bytes.NewReader(arguments))
	for _, _ = decoder.Token(); decoder.More(); { // the JSON is valid, so nothing here fails
		var raw json.RawMessage
		token, _ := decoder.Token()
		_ = decoder.Decode(&raw)
		name, _ := token.(string)
		p := tool.Param(name)
		if p == nil {
			return bad(name, "there is no such parameter; "+known(tool))
		}
		if given[name] != nil {
			return bad(name, "it is given twice")
		}
		given[name] = texts(p.Type, raw)
		if given[name] == nil {
			return bad(name, "it must be "+describe(p.Type))
		}
	}
	for _, p := range tool.Params {
		if given[p.Name] == nil && p.Default == nil {
			return bad(p.Name, "it is missing, and must be "+describe(p.Type))
		}
	}
	return given, nil
}

func known(tool *tooling.Tool) string {
	var names []string
	for _, p := range tool.Params {
		names = append(names, p.Name)
	}
	if names == nil {
		return "this tool has none"
	}
	return "this tool has " + strings.Join(names, ", ")
}

// jsonType is the JSON Schema type that carries a parameter.
func jsonType(t tooling.Type) string {
	switch t {
	case tooling.Integer, tooling.Number:
		return string(t)
	case tooling.Bool:
		return "boolean"
	case tooling.List:
		return "array"
	default:
		return "string"
	}
}

func describe(t tooling.Type) string {
	if t == tooling.List {
		return fmt.Sprintf("a JSON array of at most %d strings", maxListEntries)
	}
	return "a JSON " + jsonType(t)
}

// texts is nil for a value of the wrong type.
func texts(t tooling.Type, raw json.RawMessage) []string {
	switch kind := jsonType(t); {
	case kind == "array" && raw[0] == '[':
		var entries []*string
		if json.Unmarshal(raw, &entries) != nil || len(entries) > maxListEntries || slices.Contains(entries, nil) {
			return nil
		}
		list := make([]string, len(entries))
		for i, entry := range entries {
			list[i] = *entry
		}
		return list
	case kind == "string" && raw[0] == '"':
		var text string
		_ = json.Unmarshal(raw, &text) // a valid string
		return []string{text}
	case kind == "boolean" && (raw[0] == 't' || raw[0] == 'f'), isNumeric(t) && (raw[0] == '-' || raw[0] >= '0' && raw[0] <= '9'):
		return []string{string(raw)}
	}
	return nil
}

func isNumeric(t tooling.Type) bool { return t == tooling.Integer || t == tooling.Number }

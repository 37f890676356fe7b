package toolguard

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"postern/internal/lang/tooling"
	"postern/internal/reason"
)

// request escapes each value for its place in an http tool's request.
func request(ctx context.Context, tool *tooling.Tool, v values) (*http.Request, *Refusal) {
	h := tool.HTTP
	var refusal *Refusal
	refuse := func(value, why string) {
		refusal = &Refusal{Reason: reason.BadValue, Value: value, Why: why}
		for _, p := range tool.Params {
			if slices.Contains(v.of(p), value) {
				refusal.Param = p.Name
			}
		}
	}
	target := v.fill(tool, h.URL, func(before, value string) string {
		_, afterScheme, _ := strings.Cut(before, "://")
		switch a, _ := netip.ParseAddr(value); {
		case before == "": // a url parameter, checked already
			return value
		case strings.Contains(afterScheme, "?"):
			return strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
		case strings.Contains(afterScheme, "/"):
			// No escape keeps a server from reading these as another path.
			if value == "" || slices.ContainsFunc(strings.FieldsFunc(value, isSeparator), func(s string) bool { return s == "." || s == ".." }) {
				refuse(value, "it would change the URL's path")
			}
			return url.PathEscape(value)
		case a.Is6():
			return "[" + value + "]"
		case strings.Contains(value, "/"):
			refuse(value, "a URL takes one address, not a range")
		}
		return value
	})

	var body []byte
	contentType := "application/json"
	switch {
	case h.Body == nil:
	case h.Body.Text != nil && !isList(tool, h.Body.Text):
		body, contentType = []byte(v.fill(tool, h.Body.Text, nil)), "text/plain; charset=utf-8"
	default:
		body = v.json(tool, *h.Body)
	}
	r, err := http.NewRequestWithContext(ctx, h.Method, target, bytes.NewReader(body))
	if err != nil {
		return nil, badValue("the values do not make a valid URL")
	}
	if h.Body != nil {
		r.Header.Set("Content-Type", contentType)
	}
	for name, text := range h.Headers {
		r.Header.Set(name, v.fill(tool, text, func(_, value string) string {
			if !httpguts.ValidHeaderFieldValue(value) {
				refuse(value, "a header cannot hold a line break")
			}
			return value
		}))
	}
	return r, refusal
}

func isSeparator(r rune) bool { return r == '/' || r == '\\' || r == ';' }

func isList(tool *tooling.Tool, text tooling.Text) bool {
	p := tool.Param(text.Only())
	return p != nil && p.Type == tooling.List
}

func (v values) json(tool *tooling.Tool, body tooling.Body) json.RawMessage {
	switch p := tool.Param(body.Text.Only()); {
	case body.Fields != nil:
		fields := map[string]json.RawMessage{}
		for name, field := range body.Fields {
			fields[name] = v.json(tool, field)
		}
		return marshal(fields)
	case body.Items != nil:
		items := []json.RawMessage{}
		for _, item := range body.Items {
			items = append(items, v.json(tool, item))
		}
		return marshal(items)
	case body.Literal != "":
		return json.RawMessage(body.Literal)
	case p != nil && p.Type == tooling.List:
		return marshal(v.of(p))
	case p != nil:
		return typed(p, v.of(p)[0])
	}
	return marshal(v.fill(tool, body.Text, nil))
}

// typed gives one value, or one entry of a list, as JSON.
func typed(p *tooling.Param, text string) json.RawMessage {
	if isNumeric(p.Type) || p.Type == tooling.Bool {
		return json.RawMessage(text)
	}
	return marshal(text)
}

func marshal[T string | []string | []json.RawMessage | map[string]json.RawMessage | schema](value T) json.RawMessage {
	encoded, _ := json.Marshal(value) // none of these types can fail
	return encoded
}

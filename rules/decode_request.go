package rules

import (
	"net/http"
	"net/url"
	"strings"

	"postern/internal/lang/tooling"
	"postern/rules/internal/syntax"
)

// request reads the http block of a tool.
func (d *decoder) request(t *tooling.Tool, b block) *tooling.HTTP {
	h := &tooling.HTTP{Method: http.MethodGet}
	d.attributes(b, attributes{
		"method": func(v syntax.Value) {
			h.Method, _ = syntax.One(d.Reader, v, parseChoice("a method", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"))
		},
		"url":     func(v syntax.Value) { h.URL = d.url(t, v) },
		"headers": func(v syntax.Value) { h.Headers = d.headers(t, v) },
		"body": func(v syntax.Value) {
			if v.Kind == syntax.Template {
				d.Report(v.Range, "postern cannot tell how to escape the parameters in this body", "write it as a map, which is sent as JSON: { id = param.id }")
			}
			h.Body = new(d.requestBody(t, v))
		},
	})
	d.require(b, "url", "block", `add one, such as url = "https://api.example.com/items/${param.id}"`)
	return h
}

func (d *decoder) url(t *tooling.Tool, v syntax.Value) tooling.Text {
	v.Exact = v.Text
	text := d.template(t, v, false)
	if p := t.Param(text.Only()); p != nil && p.Type == tooling.URL || v.Kind == syntax.Broken {
		return text
	}
	// Where the request goes is the policy's to say, or else the scope's.
	sample, steered := "", false
	for _, part := range text {
		if p := t.Param(part.Param); p != nil {
			_, afterScheme, _ := strings.Cut(sample, "://")
			part.Literal = "1"
			if !strings.ContainsAny(afterScheme, "/?") {
				isHost, isPort := strings.HasSuffix(sample, "://") && p.Type == tooling.Address, strings.HasSuffix(sample, ":") && p.Type == tooling.Integer
				steered = steered || !isHost && !isPort
			}
		}
		sample += part.Literal
	}
	u, err := url.Parse(sample)
	switch {
	case steered:
		d.Report(v.Range, "a parameter could choose this URL's host", `give a host the type "address" and a port "integer", or a whole URL the type "url"`)
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil:
		d.Report(v.Range, "this is not an http or https URL without a password", `write one such as "https://api.example.com/items/${param.id}"`)
	}
	return text
}

func (d *decoder) headers(t *tooling.Tool, v syntax.Value) map[string]tooling.Text {
	if !d.Expect(v, syntax.Map) {
		return nil
	}
	headers := map[string]tooling.Text{}
	for i, key := range v.Keys {
		name, _ := syntax.One(d.Reader, key, parseHeader)
		if headers[name] != nil {
			d.Report(key.Range, "a second header of this name", "remove one")
		}
		headers[name] = d.template(t, v.Items[i], false)
	}
	return headers
}

func (d *decoder) requestBody(t *tooling.Tool, v syntax.Value) (body tooling.Body) {
	switch v.Kind {
	case syntax.Map:
		body.Fields = map[string]tooling.Body{}
		for i, key := range v.Keys {
			if _, twice := body.Fields[d.text(key)]; twice {
				d.Report(key.Range, "a second field of this name", "remove one")
			}
			body.Fields[key.Text] = d.requestBody(t, v.Items[i])
		}
	case syntax.List:
		body.Items = []tooling.Body{}
		for _, item := range v.Items {
			body.Items = append(body.Items, d.requestBody(t, item))
		}
	case syntax.Number, syntax.Bool:
		body.Literal = v.Text
	default:
		body.Text = d.template(t, v, true)
	}
	return body
}

package toolguard

import (
	"encoding/json"
	"strings"

	"postern/internal/lang/tooling"
)

// schema is the part of JSON Schema that guides a model. Nothing relies on the
// model's obeying it. Patterns go into the description, since servers' grammars
// read only some of RE2.
type schema struct {
	Type        string            `json:"type"`
	Description string            `json:"description,omitempty"`
	Enum        []json.RawMessage `json:"enum,omitempty"`
	Minimum     *float64          `json:"minimum,omitempty"`
	Maximum     *float64          `json:"maximum,omitempty"`
	Default     json.RawMessage   `json:"default,omitempty"`
	Items       *schema           `json:"items,omitempty"`
	Properties  json.RawMessage   `json:"properties,omitempty"`
	Required    []string          `json:"required,omitempty"`
	Additional  *bool             `json:"additionalProperties,omitempty"`
}

// Offer describes the tool to a model.
func (g Guard) Offer() tooling.Offer {
	object := schema{Type: "object", Additional: new(false)}
	var properties []string // a map would lose their order
	for _, p := range g.Tool.Params {
		properties = append(properties, string(marshal(p.Name))+":"+string(marshal(g.schema(p))))
		if p.Default == nil {
			object.Required = append(object.Required, p.Name)
		}
	}
	object.Properties = json.RawMessage("{" + strings.Join(properties, ",") + "}")
	return tooling.Offer{Name: g.Tool.Name, Description: g.Tool.Description, Schema: marshal(object)}
}

func (g Guard) schema(p *tooling.Param) schema {
	s := schema{Type: jsonType(p.Type), Minimum: p.Min, Maximum: p.Max, Description: strings.Join(g.hints(p), " ")}
	for _, text := range p.Enum {
		s.Enum = append(s.Enum, typed(p, text))
	}
	switch {
	case p.Type == tooling.List:
		s.Items, s.Enum = (&schema{Type: "string", Enum: s.Enum}), nil
		if p.Default != nil {
			s.Default = marshal(p.Default)
		}
	case p.Default != nil:
		s.Default = typed(p, p.Default[0])
	}
	return s
}

func (g Guard) hints(p *tooling.Param) (hints []string) {
	hint := func(applies bool, text string) {
		if applies {
			hints = append(hints, text)
		}
	}
	hint(p.Description != "", p.Description)
	hint(p.Type == tooling.Address, "An IP address, a CIDR or a full host name.")
	hint(p.Type == tooling.URL, "An http or https URL.")
	hint(p.Type == tooling.Path, "A path in the working directory.")
	hint(p.Type == tooling.List && len(g.Tool.AllowFlags) > 0, "Allowed flags: "+strings.Join(g.Tool.AllowFlags, " ")+". One word for each entry. If a flag takes a value, the next entry must be that value.")
	if p.Pattern != nil {
		hints = append(hints, "It must match "+p.Pattern.String())
	}
	if scope := g.Policy.Scope(); len(scope) > 0 && (p.Type == tooling.Address || p.Type == tooling.URL) {
		hints = append(hints, "It must lie in "+showScope(scope)+".")
	}
	return hints
}

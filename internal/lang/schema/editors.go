package schema

import (
	"fmt"
	"strings"
)

// Node is a piece of JSON Schema.
type Node struct {
	Dialect    string           `json:"$schema,omitempty"`
	Type       []string         `json:"type,omitempty"`
	Properties map[string]*Node `json:"properties,omitempty"`
	// Others describes the properties that are not listed, such as a block's labels.
	Others *Node   `json:"additionalProperties,omitempty"`
	AnyOf  []*Node `json:"anyOf,omitempty"`
	Not    *Node   `json:"not,omitempty"`
}

// JSON describes a block as HCL maps one to JSON, where a label is the key of a further object.
func (b *Block) JSON() *Node {
	types := map[Type][]string{String: {"string"}, Number: {"number"}, Bool: {"boolean"}, Size: {"string", "number"}, List: {"array"}, Map: {"object"}}
	body := &Node{Type: types[Map], Properties: map[string]*Node{}}
	if !b.FreeNames {
		body.Others = &Node{Not: new(Node)}
	}
	for _, a := range b.Attributes {
		body.Properties[a.Name] = &Node{Type: types[a.Type]}
	}
	for _, inner := range b.Blocks {
		body.Properties[inner.Type] = inner.JSON()
	}
	switch labelled := (&Node{Type: types[Map], Others: body}); b.Form {
	case Labelled:
		return labelled
	case OptionalLabel:
		return &Node{AnyOf: []*Node{body, labelled}}
	}
	return body
}

// Snippet is a completion, in the form that VS Code and the editors that follow it read.
type Snippet struct {
	Scope       string `json:"scope"`
	Prefix      string `json:"prefix"`
	Body        string `json:"body"`
	Description string `json:"description"`
}

// Snippets has one for each word of the language.
func (b *Block) Snippets() map[string]Snippet {
	values := map[Type]string{String: `"$1"`, Number: "$1", Bool: "${1|true,false|}", Size: `"$1"`, List: `["$1"]`, Map: "{ $1 }", Mixed: "$1"}
	all := map[string]Snippet{}
	add := func(word, body string, within []string) {
		key, place := word+" "+body, "the top level"
		if len(within) > 0 {
			place = strings.Join(within, ".")
		}
		known, found := all[key]
		if !found {
			known = Snippet{"hcl", word, key, "postern: in " + place}
		} else {
			known.Description += ", " + place
		}
		all[key] = known
	}
	for path, block := range b.All() {
		for _, a := range block.Attributes {
			add(a.Name, "= "+values[a.Type], path)
		}
		for _, inner := range block.Blocks {
			label := ""
			if inner.Form == Labelled {
				label = `"${1:name}" `
			}
			add(inner.Type, fmt.Sprintf("%s{\n\t$0\n}", label), path)
		}
	}
	return all
}

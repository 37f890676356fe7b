package syntax

import (
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"postern/internal/lang/preset"
)

// sum is one attribute as two files give it.
type sum struct {
	hclsyntax.Expression
	later hclsyntax.Expression
	name  string
}

// Merge adds what a later block says to an earlier one. If whole, no attribute may be in both.
func (r *Reader) Merge(earlier, later *hclsyntax.Block, whole bool) {
	body := earlier.Body
	body.Attributes, body.Blocks = maps.Clone(body.Attributes), slices.Concat(body.Blocks, later.Body.Blocks)
	for _, attribute := range Attributes(later.Body) {
		switch first := body.Attributes[attribute.Name]; {
		case first == nil:
			body.Attributes[attribute.Name] = attribute
		case whole:
			r.Report(attribute.NameRange, fmt.Sprintf("a second %s; the first is at %s", attribute.Name, Position(first.NameRange)), "rename one of them")
		default:
			first.Expr = sum{first.Expr, attribute.Expr, attribute.Name}
		}
	}
}

// add joins lists and maps. Two other values must agree, unless the later is a preset's, which gives way.
func (r *Reader) add(name string, first, later Value) Value {
	switch {
	case first.Kind == Broken, (first.Kind == List || first.Kind == Map) && !r.Expect(later, first.Kind):
	case first.Kind == List:
		first.Items = slices.Concat(first.Items, later.Items)
	case first.Kind == Map:
		first.Keys, first.Items = slices.Clone(first.Keys), slices.Clone(first.Items)
		for i, key := range later.Keys {
			if at := slices.IndexFunc(first.Keys, func(k Value) bool { return k.Text == key.Text }); at >= 0 {
				first.Items[at] = r.add(key.Text, first.Items[at], later.Items[i])
			} else {
				first.Keys, first.Items = append(first.Keys, key), append(first.Items, later.Items[i])
			}
		}
	case first.Text != later.Text && !preset.Named(later.Range.Filename):
		r.Report(later.Range, fmt.Sprintf("%s has another value at %s", name, Position(first.Range)), "keep one of them")
	}
	return first
}

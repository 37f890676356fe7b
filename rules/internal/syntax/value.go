package syntax

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// maxValues bounds the work that a few lines of concat() can ask for.
const maxValues = 2_000_000

// Kind is the type of a Value, in the words that an error uses.
type Kind string

// The kinds of value. Broken stands for a mistake that has been reported already.
const (
	Broken Kind = ""
	String Kind = "a string"
	Number Kind = "a number"
	Bool   Kind = "true or false"
	List   Kind = "a list"
	Map    Kind = "a map"
	// A Template is a string with a tool's parameters in it.
	Template Kind = "a string with a parameter"
	Param    Kind = "a parameter"
)

// Value is a constant and the place where it was written.
type Value struct {
	Kind  Kind
	Text  string  // of a String without its outer spaces, a Number or a Bool; the name of a Param
	Exact string  // of a String
	Items []Value // of a List, a Map or a Template
	Keys  []Value // of a Map, one for each item
	Range hcl.Range
}

type local struct {
	attribute *hclsyntax.Attribute
	value     *Value
	busy      bool
}

// Define makes the attributes of a locals block known as local.NAME.
func (r *Reader) Define(body *hclsyntax.Body) {
	if r.locals == nil {
		r.locals = map[string]*local{}
	}
	for _, attribute := range Attributes(body) {
		r.locals[attribute.Name] = &local{attribute: attribute}
	}
	for _, attribute := range Attributes(body) {
		r.local(attribute.Name, attribute.NameRange)
	}
}

// Evaluate gives the value of an expression.
func (r *Reader) Evaluate(expression hclsyntax.Expression) Value {
	at := expression.Range()
	switch e := expression.(type) {
	case sum:
		return r.add(e.name, r.Evaluate(e.Expression), r.Evaluate(e.later))
	case *hclsyntax.ParenthesesExpr:
		return r.Evaluate(e.Expression)
	case *hclsyntax.LiteralValueExpr:
		return r.literal(e.Val, at)
	case *hclsyntax.UnaryOpExpr: // screen let only a number's sign through
		if number := r.Evaluate(e.Val); number.Kind == Number {
			return Value{Kind: Number, Text: "-" + number.Text, Range: at}
		}
	case *hclsyntax.TemplateWrapExpr:
		return r.Evaluate(e.Wrapped)
	case *hclsyntax.TemplateExpr:
		if len(e.Variables()) > 0 {
			template := Value{Kind: Template, Range: at}
			for _, part := range e.Parts {
				template.Items = append(template.Items, r.Evaluate(part))
			}
			return template
		}
		if text, diagnostics := e.Value(nil); r.accept(diagnostics) {
			return r.literal(text, at)
		}
		return Value{}
	case *hclsyntax.TupleConsExpr:
		list := Value{Kind: List, Range: at, Items: make([]Value, 0, len(e.Exprs))}
		for _, item := range e.Exprs {
			list.Items = r.restore(append(list.Items, r.Evaluate(item)), item.Range())
		}
		return list
	case *hclsyntax.ObjectConsExpr:
		object := Value{Kind: Map, Range: at}
		for _, item := range e.Items {
			object.Keys = append(object.Keys, r.Evaluate(item.KeyExpr))
			object.Items = append(object.Items, r.Evaluate(item.ValueExpr))
		}
		return object
	case *hclsyntax.ObjectConsKeyExpr:
		if word := hcl.ExprAsKeyword(e); word != "" {
			return Value{Kind: String, Text: word, Exact: word, Range: at}
		}
		return r.Evaluate(e.Wrapped)
	case *hclsyntax.ScopeTraversalExpr:
		return r.reference(e)
	case *hclsyntax.FunctionCallExpr:
		if e.Name == "concat" && !e.ExpandFinal {
			return r.concat(e)
		}
	}
	r.Report(at, "a policy cannot hold this expression", "use a plain value, local.NAME or concat(list, list)")
	return Value{}
}

func (r *Reader) literal(v cty.Value, at hcl.Range) Value {
	switch v.Type() {
	case cty.String:
		return Value{Kind: String, Text: strings.TrimSpace(v.AsString()), Exact: v.AsString(), Range: at}
	case cty.Number:
		n, _ := v.AsBigFloat().Float64() // exact to maxDigits
		return Value{Kind: Number, Text: strconv.FormatFloat(n, 'f', -1, 64), Range: at}
	case cty.Bool:
		return Value{Kind: Bool, Text: strconv.FormatBool(v.True()), Range: at}
	}
	r.Report(at, "null is not a value", "give a value, or leave the attribute out")
	return Value{}
}

func (r *Reader) reference(e *hclsyntax.ScopeTraversalExpr) Value {
	if step, ok := e.Traversal[len(e.Traversal)-1].(hcl.TraverseAttr); ok && len(e.Traversal) == 2 {
		switch e.Traversal.RootName() {
		case "local":
			return r.local(step.Name, e.Range())
		case "param":
			return Value{Kind: Param, Text: step.Name, Range: e.Range()}
		}
	}
	word := string(e.Range().SliceBytes(r.sources[e.Range().Filename]))
	fix := fmt.Sprintf("put it in quotes: %q", word)
	if lower := strings.ToLower(word); lower == "true" || lower == "false" {
		fix = "write " + lower
	}
	r.Report(e.Range(), fmt.Sprintf("%s is not a value", word), fix)
	return Value{}
}

func (r *Reader) local(name string, at hcl.Range) Value {
	l := r.locals[name]
	switch {
	case l == nil:
		r.Report(at, "there is no local."+name, Suggest(name, slices.Sorted(maps.Keys(r.locals)), "define it in the locals block"))
		return Value{}
	case l.busy:
		r.Report(at, "local."+name+" is defined by itself", "break the circle")
		return Value{}
	case l.value == nil && r.depth >= maxDepth:
		r.Report(at, fmt.Sprintf("locals refer to each other more than %d deep", maxDepth), "shorten the chain")
		return Value{}
	case l.value == nil:
		l.busy = true
		r.depth++
		value := r.Evaluate(l.attribute.Expr)
		r.depth--
		l.busy, l.value = false, &value
	}
	return *l.value
}

func (r *Reader) concat(call *hclsyntax.FunctionCallExpr) Value {
	joined := Value{Kind: List, Range: call.Range()}
	for _, argument := range call.Args {
		list := r.Evaluate(argument)
		if list.Kind == Param {
			list = Value{Kind: List, Items: []Value{list}, Range: list.Range}
		}
		if !r.Expect(list, List) || !r.spend(list) {
			return Value{}
		}
		joined.Items = append(joined.Items, list.Items...)
	}
	return joined
}

// spend counts one use of a list against maxValues.
func (r *Reader) spend(list Value) bool {
	within := r.values <= maxValues
	r.values += len(list.Items)
	if within && r.values > maxValues {
		r.Report(list.Range, fmt.Sprintf("the policy expands to more than %d values", maxValues), "use wildcards and wider CIDRs, and repeat lists less")
	}
	return r.values <= maxValues
}

// Expect reports a value of the wrong kind.
func (r *Reader) Expect(v Value, kind Kind) bool {
	if v.Kind == kind || v.Kind == Broken {
		return v.Kind == kind
	}
	fix := "write " + string(kind)
	switch {
	case v.Kind == Param || v.Kind == Template:
		fix += "; a parameter can stand only in a tool's command list, or in its http block"
	case kind == List && v.Kind == String:
		fix = fmt.Sprintf("write [%q]", v.Text)
	case kind == List && v.Kind == Number:
		fix = "write [" + v.Text + "]"
	case kind == String && v.Kind == List:
		fix = "write a string here; concat(list, list) joins lists"
	case kind == Bool:
		fix = "write true or false, without quotes"
	}
	r.Report(v.Range, fmt.Sprintf("expected %s, found %s", kind, v.Kind), fix)
	return false
}

// Bool reads true or false.
func (r *Reader) Bool(v Value) bool {
	return r.Expect(v, Bool) && v.Text == "true"
}

// One parses a string or a number.
func One[T comparable](r *Reader, v Value, parse func(string) (T, error)) (result T, ok bool) {
	if v.Kind != Number && !r.Expect(v, String) {
		return result, false
	}
	result, err := parse(v.Text)
	if err != nil {
		r.ReportError(v.Range, err)
	}
	return result, err == nil
}

// Each parses the entries of a list, and leaves out those that it reported.
func Each[T comparable](r *Reader, list Value, parse func(string) (T, error)) []T {
	if !r.Expect(list, List) || !r.spend(list) {
		return nil
	}
	results := make([]T, 0, len(list.Items))
	for _, item := range list.Items {
		if result, ok := One(r, item, parse); ok {
			results = append(results, result)
		}
	}
	return results
}

// Some is Each for a list that must not be empty, because empty could be read
// as either nothing or everything.
func Some[T comparable](r *Reader, list Value, parse func(string) (T, error)) []T {
	if list.Kind == List && len(list.Items) == 0 {
		r.Report(list.Range, "this list is empty", "add an entry, or leave the attribute out")
	}
	return Each(r, list, parse)
}

package rules

import (
	"cmp"
	"encoding/json"

	"postern/internal/lang/outline"
	"postern/internal/lang/tooling"
	"postern/rules/internal/syntax"
)

// Review returns the tests and comments that only the review commands read. Its type is internal, and no promise.
func (p *Policy) Review() *outline.Review { return &p.review }

func (d *decoder) test(b block) {
	t := outline.Test{Name: b.label}
	expects := len(b.Body.Blocks) > 0
	known := attributes{
		"client": func(v syntax.Value) { t.Client, d.testedClients = d.text(v), append(d.testedClients, v) },
		"at":     func(v syntax.Value) { t.At, _ = syntax.One(d.Reader, v, outline.ParseTime) },
		"tainted": func(v syntax.Value) {
			t.Tainted, d.testedTaints = outline.TaintsOf(syntax.Each(d.Reader, v, parseTaint)...), append(d.testedTaints, v.Items...)
		},
		"source":      func(v syntax.Value) { t.Source, _ = syntax.One(d.Reader, v, parseAddress) },
		"resolves_to": func(v syntax.Value) { t.ResolvesTo, _ = syntax.One(d.Reader, v, parseAddress) },
	}
	for _, verdict := range []string{"allow", "ask", "deny", "kill"} {
		known[verdict] = func(v syntax.Value) {
			expects = true
			// Only a list that is whole and within the policy's limits is kept.
			if len(syntax.Some(d.Reader, v, ParseTarget)) == len(v.Items) {
				for _, item := range v.Items {
					t.Targets = append(t.Targets, outline.Target{Text: item.Text, Verdict: verdict, Place: syntax.Place(item.Range)})
				}
			}
		}
	}
	d.read(b.schema, readers{attributes: known, blocks: blocks{
		"call": func(call block) { t.Calls = append(t.Calls, d.testCall(call)) },
	}}, b.Body)
	if !expects {
		d.Report(b.DefRange(), "this test expects nothing", `add targets, such as allow = ["example.com:443"], or a call block`)
	}
	d.policy.review.Tests = append(d.policy.review.Tests, t)
}

func (d *decoder) testCall(b block) outline.Call {
	c := outline.Call{Tool: b.label, Place: syntax.Place(b.DefRange()), Arguments: json.RawMessage("{}")}
	d.attributes(b, attributes{
		"arguments": func(v syntax.Value) {
			if d.Expect(v, syntax.Map) {
				c.Arguments = d.appendArgument(nil, v, 0)
			}
		},
		"outcome": func(v syntax.Value) {
			c.Outcome, _ = syntax.One(d.Reader, v, parseChoice("an outcome", "allow", "rewrite", "deny", "kill"))
		},
		"reason": func(v syntax.Value) { c.Reason = d.text(v) },
		"command": func(v syntax.Value) {
			if len(syntax.Some(d.Reader, v, asIs)) == len(v.Items) {
				for _, word := range v.Items {
					c.Command = append(c.Command, cmp.Or(word.Exact, word.Text)) // a number has only Text
				}
			}
		},
	})
	d.require(b, "outcome", "call", `add outcome = "allow", "rewrite", "deny" or "kill"`)
	return c
}

// appendArgument writes the arguments of a call, or one of them, as the JSON that a model would send.
func (d *decoder) appendArgument(text []byte, v syntax.Value, depth int) []byte {
	switch {
	case v.Kind == syntax.Number, v.Kind == syntax.Bool:
		return append(text, v.Text...)
	case len(text) > 2*tooling.MaxArguments:
		d.Report(v.Range, "these arguments are far larger than a call's may be", "shorten them")
		return text
	case v.Kind == syntax.Map && depth == 0, v.Kind == syntax.List && depth == 1:
		brackets := "{}[]"[2*depth:]
		text = append(text, brackets[0])
		for i, item := range v.Items {
			if i > 0 {
				text = append(text, ',')
			}
			if v.Kind == syntax.Map {
				text = append(d.appendArgument(text, v.Keys[i], 2), ':')
			}
			text = d.appendArgument(text, item, depth+1)
		}
		return append(text, brackets[1])
	}
	d.Expect(v, syntax.String)
	quoted, _ := json.Marshal(v.Exact) // a string always encodes
	return append(text, quoted...)
}

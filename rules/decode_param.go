package rules

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"postern/internal/lang/tooling"
	"postern/rules/internal/syntax"
)

func (d *decoder) param(t *tooling.Tool, b block) {
	name := b.label
	if name == "" || !d.unique(fmt.Sprintf("param %q of tool %q", name, t.Name), b.DefRange(), "rename one of them") {
		return
	}
	d.checkIdentifier(name, b.LabelRanges[0])
	p := &tooling.Param{Name: name}
	t.Params = append(t.Params, p)
	// Values are read last, when the type and its bounds are known.
	var fallback, enum, deny, rewrite syntax.Value
	d.attributes(b, attributes{
		"description": func(v syntax.Value) { p.Description = d.text(v) },
		"type": func(v syntax.Value) {
			p.Type, _ = syntax.One(d.Reader, v, parseChoice("a type", tooling.String, tooling.Integer, tooling.Number,
				tooling.Bool, tooling.List, tooling.Address, tooling.URL, tooling.Path))
		},
		"min":        func(v syntax.Value) { p.Min = d.bound(v) },
		"max":        func(v syntax.Value) { p.Max = d.bound(v) },
		"pattern":    func(v syntax.Value) { p.Pattern = d.pattern(v, "^(?:", ")$") },
		"max_length": func(v syntax.Value) { p.MaxLength = int(d.count(v, 1, tooling.MaxArguments)) },
		"log":        func(v syntax.Value) { p.Unlogged = !d.Bool(v) },
		"default":    func(v syntax.Value) { fallback = v },
		"enum":       func(v syntax.Value) { enum = v },
		"deny":       func(v syntax.Value) { deny = v },
		"rewrite":    func(v syntax.Value) { rewrite = v },
	})
	d.require(b, "type", "param", `add one, such as type = "string"`)
	written := b.Body.Attributes
	for _, word := range []string{"min", "max"} {
		if a := written[word]; a != nil && p.Type != tooling.Integer && p.Type != tooling.Number && p.Type != "" {
			d.Report(a.NameRange, word+" is for an integer or a number", "use max_length or pattern for text")
		}
	}
	if p.Min != nil && p.Max != nil && *p.Min > *p.Max {
		d.Report(written["min"].NameRange, "min is above max, so no value fits", "swap them")
	}
	if enum.Kind == syntax.List && len(enum.Items) == 0 {
		d.Report(enum.Range, "this list is empty", "add an entry, or leave the attribute out")
	}
	p.Deny = d.values(deny, p.Spell)
	p.Enum = d.values(enum, p.Spell)
	d.rewrite(p, rewrite)
	switch {
	case p.Type == tooling.List:
		p.Default = d.values(fallback, p.Check)
	case fallback.Kind != syntax.Broken:
		p.Default = []string{d.value(fallback, p.Check)}
	}
}

func (d *decoder) bound(v syntax.Value) *float64 {
	n, ok := syntax.One(d.Reader, v, func(text string) (float64, error) {
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
			return 0, syntax.Wrong(text, "is not a number", "write one such as 1000 or -0.5")
		}
		return n, nil
	})
	if !ok {
		return nil
	}
	return &n
}

func (d *decoder) value(v syntax.Value, check func(string) (string, error)) string {
	if v.Kind == syntax.Bool {
		v.Kind = syntax.String
	}
	text, _ := syntax.One(d.Reader, v, func(text string) (string, error) {
		spelled, err := check(text)
		if err != nil {
			return "", syntax.Wrong(text, err.Error(), "change it, or the param's type and bounds")
		}
		return spelled, nil
	})
	return text
}

func (d *decoder) values(list syntax.Value, check func(string) (string, error)) []string {
	if !d.Expect(list, syntax.List) {
		return nil
	}
	texts := []string{}
	for _, item := range list.Items {
		texts = append(texts, d.value(item, check))
	}
	return texts
}

func (d *decoder) rewrite(p *tooling.Param, v syntax.Value) {
	if !d.Expect(v, syntax.Map) {
		return
	}
	p.Rewrite = map[string]string{}
	var targets []string
	for i, key := range v.Keys {
		from := tooling.Fold(d.value(key, p.Spell))
		if _, twice := p.Rewrite[from]; twice || p.Denies(from) {
			d.Report(key.Range, fmt.Sprintf("%q is denied or rewritten already", from), "list it once")
		}
		p.Rewrite[from] = d.value(v.Items[i], p.Check)
		targets = append(targets, tooling.Fold(p.Rewrite[from]))
	}
	for _, key := range v.Keys {
		if from := tooling.Fold(key.Text); slices.Contains(targets, from) && tooling.Fold(p.Rewrite[from]) != from {
			d.Report(key.Range, fmt.Sprintf("another value is rewritten to %q, which is itself rewritten", from), "rewrite both to the final value")
		}
	}
}

package toolguard

import (
	"slices"
	"strings"

	"postern/internal/lang/signature"
	"postern/internal/lang/tooling"
	"postern/internal/reason"
	"postern/rules"
)

// checkValues leaves each given value in its one spelling, downgraded where the policy says so.
func (g Guard) checkValues(given values) (downgrades []Downgrade, _ *Refusal) {
	for _, p := range g.Tool.Params {
		for i, text := range given[p.Name] {
			refuse := func(reason rules.Reason, why string) ([]Downgrade, *Refusal) {
				return nil, &Refusal{Reason: reason, Param: p.Name, Value: text, Why: "the value " + why}
			}
			spelled, err := p.Spell(text)
			if err != nil {
				return refuse(reason.BadValue, err.Error())
			}
			if p.Denies(spelled) {
				return refuse(reason.DeniedValue, "is denied")
			}
			if to, found := p.Rewrite[tooling.Fold(spelled)]; found {
				downgrades, spelled = append(downgrades, Downgrade{p.Name, tooling.Fold(spelled), to}), to
			}
			if given[p.Name][i], err = p.Check(spelled); err != nil {
				return refuse(reason.BadValue, err.Error())
			}
			mayBeNegative := isNumeric(p.Type) && p.Min != nil
			if g.Tool.Command != nil && p.Type != tooling.List && !mayBeNegative && strings.HasPrefix(strings.TrimSpace(spelled), "-") {
				return refuse(reason.DeniedFlag, "begins with -, and the program would take it for a flag")
			}
		}
	}
	return downgrades, nil
}

// of gives a parameter's entries, or its default.
func (v values) of(p *tooling.Param) []string {
	if entries, given := v[p.Name]; given {
		return entries
	}
	return p.Default
}

// word is one argument of a command.
type word struct {
	text string
	// param is the parameter that the model steered the word with, if it did.
	param string
	// listed says that the model wrote the whole word, as an entry of a list.
	listed bool
}

func expand(tool *tooling.Tool, v values) (words []word) {
	for _, text := range tool.Command {
		if p := tool.Param(text.Only()); p != nil && p.Type == tooling.List {
			for _, entry := range v.of(p) {
				if v[p.Name] == nil {
					words = append(words, word{text: entry})
				} else {
					words = append(words, word{entry, p.Name, true})
				}
			}
			continue
		}
		w := word{text: v.fill(tool, text, nil)}
		if i := slices.IndexFunc(text, func(part tooling.Part) bool { return v[part.Param] != nil }); i >= 0 {
			w.param = text[i].Param
		}
		words = append(words, w)
	}
	return words
}

// fill puts the values into a text. escape, if set, sees what stands before each.
func (v values) fill(tool *tooling.Tool, text tooling.Text, escape func(before, value string) string) (filled string) {
	for _, part := range text {
		if p := tool.Param(part.Param); p != nil {
			part.Literal = strings.Join(v.of(p), ",")
			if escape != nil {
				part.Literal = escape(filled, part.Literal)
			}
		}
		filled += part.Literal
	}
	return filled
}

// checkSignatures looks at each value, at all of them run together, and at the
// command line. What the policy itself wrote there is no match.
func (g Guard) checkSignatures(given values) *Refusal {
	var matches []signature.Match
	blamed := map[signature.Match]string{}
	look := func(set signature.Set, words []word, separator string) {
		var line string
		var starts []int
		for _, w := range words {
			starts, line = append(starts, len(line)), line+w.text+separator
		}
		for _, m := range set.Find([]byte(line)) {
			for i, w := range words {
				if w.param != "" && m.Start < starts[i]+len(w.text) && starts[i] < m.End {
					matches, blamed[m] = append(matches, m), w.param
					break
				}
			}
		}
	}
	var written []word
	for _, p := range g.Tool.Params {
		for _, text := range given[p.Name] {
			written = append(written, word{text: text, param: p.Name})
		}
	}
	look(g.Signatures, written, "\n")
	look(g.Signatures.Secrets(), written, "")
	look(g.Signatures, expand(g.Tool, given), " ")
	if matches == nil {
		return nil
	}
	m := signature.Worst(matches)
	return &Refusal{Reason: rules.ReasonSignature, Param: blamed[m], Signature: m.Signature, Why: "it matches the exfiltration signature " + m.Name}
}

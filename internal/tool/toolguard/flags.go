package toolguard

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"postern/internal/lang/tooling"
	"postern/internal/reason"
)

// flag is a word that begins with a dash, or an entry of allow_flags or deny_flags.
type flag struct {
	// long says that it has two dashes. body is all that follows them.
	long              bool
	body, name, value string
	hasValue          bool
}

func parseFlag(text string) (f flag) {
	f.long, f.body = strings.HasPrefix(text, "--"), strings.TrimLeft(text, "-")
	f.name, f.value, f.hasValue = strings.Cut(f.body, "=")
	return f
}

// checkFlags does not know the program's grammar. So a word is denied if any
// common parser could read it as a denied flag, and allowed only if all agree.
func checkFlags(tool *tooling.Tool, words []word) *Refusal {
	for i, w := range words {
		if !strings.HasPrefix(w.text, "-") {
			continue
		}
		var next word
		if i+1 < len(words) {
			next = words[i+1]
		}
		allowed := allows(tool.AllowFlags, w.text, next.text)
		for _, entry := range tool.DenyFlags {
			denied := parseFlag(entry)
			value, spelled := denied.spelledBy(parseFlag(w.text), allowed)
			culprit := w
			if value == "" && denied.hasValue {
				value = next.text
				if w.param == "" {
					culprit = next
				}
			}
			if spelled && (denied.hasValue && culprit.param != "" && denied.deniesValue(value) || !denied.hasValue && w.listed) {
				return &Refusal{Reason: reason.DeniedFlag, Param: culprit.param, Value: culprit.text, Why: "it can be read as the denied flag " + entry}
			}
		}
		if w.listed && tool.AllowFlags != nil && !allowed {
			why := "this tool takes no flags"
			if len(tool.AllowFlags) > 0 {
				why = "the allowed flags are " + strings.Join(tool.AllowFlags, " ") + "; give each flag, and each value, as an entry of its own"
			}
			return &Refusal{Reason: reason.DeniedFlag, Param: w.param, Value: w.text, Why: why}
		}
	}
	return nil
}

// bareFlags lists the model's flags that are followed by no value of its own. Only the program knows whether they need one.
func bareFlags(words []word) (bare []string) {
	for i, w := range words {
		last := i+1 == len(words) || !words[i+1].listed || strings.HasPrefix(words[i+1].text, "-")
		if f := parseFlag(w.text); w.listed && last && strings.HasPrefix(w.text, "-") && !f.hasValue && !strings.ContainsFunc(f.body, unicode.IsDigit) {
			bare = append(bare, w.text)
		}
	}
	return bare
}

// spelledBy reports whether a word can mean the flag, and gives the value that is in the word.
// A word that is an allowed flag in full is not taken for the abbreviation of another.
func (f flag) spelledBy(w flag, allowed bool) (value string, spelled bool) {
	name, written := f.name, w.name
	if f.long {
		fold := func(s string) string { return strings.ReplaceAll(strings.ToLower(s), "_", "-") }
		name, written = fold(name), fold(written)
	}
	// One letter after one dash is a flag of its own, and two dashes do not shorten a flag with one.
	abbreviates := strings.HasPrefix(name, written) && written != "" && (len(written) > 1 || w.long == f.long)
	if written == name || abbreviates && !allowed {
		return w.value, true
	}
	// A short flag may stand anywhere in a cluster, with its value joined to it.
	if _, after, found := strings.Cut(w.body, name); found && name != "" && !f.long && !w.long {
		return strings.TrimPrefix(after, "="), true
	}
	return "", false
}

// deniesValue looks inside lists, paths and patterns too.
func (f flag) deniesValue(value string) bool {
	denied, value := tooling.Fold(f.value), tooling.Fold(value)
	return strings.Contains(value, denied) || slices.ContainsFunc(strings.FieldsFunc(value, func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(`,;()+"'`, r)
	}), func(pattern string) bool {
		pattern = path.Base(pattern)
		whole, _ := path.Match(pattern, denied)
		stem, _ := path.Match(strings.TrimSuffix(pattern, path.Ext(pattern)), denied)
		return whole || stem
	})
}

func allows(entries []string, text, next string) bool {
	for _, entry := range entries {
		name, value, hasValue := strings.Cut(entry, "=")
		rest, begins := strings.CutPrefix(text, name)
		long := strings.HasPrefix(name, "--") || name == "-"
		switch {
		case !begins:
		case hasValue:
			if rest == "="+value || rest == "" && next == value || !long && len(name) == 2 && rest == value {
				return true
			}
		case rest == "", long && rest[0] == '=' && len(name) > 2:
			return true
		case long:
		case !strings.ContainsFunc(rest, unicode.IsLetter):
			// With no letter in it, the rest is a joined value.
			return true
		case len(name) == 2 && allows(slices.DeleteFunc(slices.Clone(entries), isMultiLetter), "-"+rest, next):
			return true
		}
	}
	return false
}

func isMultiLetter(entry string) bool {
	return parseFlag(entry).long || len(parseFlag(entry).name) != 1
}

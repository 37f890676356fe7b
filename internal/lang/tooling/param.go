package tooling

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// MaxArguments bounds the JSON of one call, in bytes.
const MaxArguments = 64 << 10

// Type is the type of a parameter.
type Type string

// The types of parameter.
const (
	String  Type = "string"
	Integer Type = "integer"
	Number  Type = "number"
	Bool    Type = "bool"
	List    Type = "list"
	Address Type = "address"
	URL     Type = "url"
	Path    Type = "path"
)

// Param is a param block. Values are kept as text; a List has any number, and every other type one.
type Param struct {
	Name, Description string
	Type              Type
	// Default is nil if the parameter is required.
	Default  []string
	Min, Max *float64
	Enum     []string
	// Pattern, if set, is anchored at both ends.
	Pattern   *regexp.Regexp
	MaxLength int
	Deny      []string
	// Rewrite has folded keys.
	Rewrite map[string]string
	// Unlogged keeps the value out of the audit log.
	Unlogged bool
}

// maxExact is the largest integer that a bound can be compared with exactly.
const maxExact = 1<<53 - 1

// Spell checks that text is of the parameter's type, and gives its one spelling,
// so that 1e3 cannot slip past a denied 1000. An error completes "the value ...".
func (p *Param) Spell(text string) (string, error) {
	switch p.Type {
	case Integer, Number:
		n, err := strconv.ParseFloat(text, 64)
		switch {
		case err != nil || math.IsNaN(n) || math.Abs(n) > maxExact:
			return "", errors.New("is not a number of at most 15 digits")
		case p.Type == Integer && n != math.Trunc(n):
			return "", errors.New("is not a whole number")
		case n == 0: // which may have a sign
			return "0", nil
		}
		return strconv.FormatFloat(n, 'f', -1, 64), nil
	case Bool:
		if text != "true" && text != "false" {
			return "", errors.New("is neither true nor false")
		}
	case Address:
		if a, err := netip.ParseAddr(text); err == nil {
			return a.Unmap().String(), nil
		}
		return strings.TrimSuffix(strings.ToLower(text), "."), nil
	}
	if strings.ContainsFunc(text, func(r rune) bool {
		return unicode.IsControl(r) && (p.Type != String || !strings.ContainsRune("\t\r\n", r))
	}) {
		return "", errors.New("holds a control character")
	}
	return text, nil
}

// Check is Spell for a value that must also keep to the parameter's bounds.
func (p *Param) Check(text string) (string, error) {
	text, err := p.Spell(text)
	n, _ := strconv.ParseFloat(text, 64)
	switch {
	case err != nil:
	case p.Denies(text):
		err = errors.New("is denied")
	case p.Min != nil && n < *p.Min:
		err = errors.New("is below the minimum of " + strconv.FormatFloat(*p.Min, 'f', -1, 64))
	case p.Max != nil && n > *p.Max:
		err = errors.New("is above the maximum of " + strconv.FormatFloat(*p.Max, 'f', -1, 64))
	case p.MaxLength > 0 && utf8.RuneCountInString(text) > p.MaxLength:
		err = fmt.Errorf("is longer than %d characters", p.MaxLength)
	case p.Enum != nil && !slices.Contains(p.Enum, text):
		err = errors.New("is not one of " + strings.Join(p.Enum, ", "))
	case p.Pattern != nil && !p.Pattern.MatchString(text):
		err = errors.New("does not match the pattern " + p.Pattern.String())
	}
	return text, err
}

// Denies reports whether the value is in deny.
func (p *Param) Denies(text string) bool {
	folded := Fold(text)
	return slices.ContainsFunc(p.Deny, func(denied string) bool { return Fold(denied) == folded })
}

// Fold removes the differences that a tool might overlook too: letter case, width, outer spaces and invisible characters.
func Fold(text string) string {
	text = strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return unicode.ToUpper(r) // which alone joins the dotless i to the others
	}, norm.NFKC.String(text))
	return strings.TrimSpace(cases.Fold().String(text))
}

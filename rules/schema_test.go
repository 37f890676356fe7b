package rules

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"postern/internal/lang/outline"
	"postern/internal/lang/schema"
)

// inside nests text in the blocks of a path, each with a label if it needs one.
func inside(outer *schema.Block, path []string, text string) string {
	if len(path) == 0 {
		return text
	}
	b, label := outer.Block(path[0]), ""
	if b.Form == schema.Labelled {
		label = `"example"`
	}
	return fmt.Sprintf("%s %s {\n%s\n}\n", b.Type, label, inside(b, path[1:], text))
}

// causes loads text inside some blocks, and joins the causes of its mistakes.
func causes(t *testing.T, path []string, text string) (all string) {
	t.Helper()
	source := inside(schema.Policy, path, text)
	defer func() {
		if problem := recover(); problem != nil {
			t.Fatalf("the decoder needs a reader for each word of the schema, and no other: %v\n%s", problem, source)
		}
	}()
	_, err := Load(Input{Texts: map[string][]byte{"p.hcl": []byte(source)}})
	if mistakes := new(outline.Mistakes); errors.As(err, &mistakes) {
		for _, m := range mistakes.List {
			all += m.Cause + "\n"
		}
	}
	return all
}

func TestEachAttributeHasAReaderOfItsType(t *testing.T) {
	// The first value is of the type, and the others are not.
	values := map[schema.Type][]string{
		schema.String: {`"text"`, "[]", "{}"},
		schema.Number: {"300", "true", "[]", "{}"},
		schema.Size:   {`"2MB"`, "true", "[]", "{}"},
		schema.Bool:   {"true", "300", "[]", "{}"},
		schema.List:   {"[]", "300", "true", "{}"},
		schema.Map:    {"{}", "300", "true", "[]"},
		schema.Mixed:  {"true"},
	}
	for path, b := range schema.Policy.All() {
		if len(path) == 2 && path[1] == "limits" && path[0] != "allow" {
			continue // refused whole
		}
		for _, a := range b.Attributes {
			for i, value := range values[a.Type] {
				text := a.Name + " = " + value
				if a.Name == "except" && b.HasAttribute("domains") {
					text += "\ndomains = []" // which decides how it is read
				}
				got := causes(t, path, text)
				if refused := strings.Contains(got, "expected ") || strings.Contains(got, "unknown "); refused != (i > 0) {
					t.Errorf("%v: %s: refused for its type is %v:\n%s", path, text, refused, got)
				}
			}
		}
		if got := causes(t, path, "undescribed = 1"); strings.Contains(got, "unknown attribute") == b.FreeNames {
			t.Errorf("%v: an attribute that the schema lacks gives:\n%s", path, got)
		}
	}
}

func TestEachBlockHasTheFormOfItsSchema(t *testing.T) {
	for path, outer := range schema.Policy.All() {
		for _, b := range outer.Blocks {
			for text, refused := range map[string]bool{
				"BLOCK {}":         b.Form == schema.Labelled,
				`BLOCK "a" {}`:     b.Form == schema.Single,
				`BLOCK "a" "b" {}`: true,
			} {
				text = strings.Replace(text, "BLOCK", b.Type, 1)
				if got := causes(t, path, text); strings.Contains(got, " label") != refused {
					t.Errorf("%v: %s: want refused for its label to be %v:\n%s", path, text, refused, got)
				}
			}
			if b.Form == schema.Single && causes(t, path, b.Type+" {}\n"+b.Type+" {}") == causes(t, path, b.Type+" {}") {
				t.Errorf("%v: a second %s block is accepted", path, b.Type)
			}
		}
	}
}

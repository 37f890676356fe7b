package syntax

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// valuesOf spells out the values that a reader finds when HCL is shown a certain text for a file.
func valuesOf(source, shown []byte) (found string, err error) {
	var r Reader
	var walk func(*hclsyntax.Body)
	walk = func(body *hclsyntax.Body) {
		for _, a := range Attributes(body) {
			found += fmt.Sprintf("%s %#v\n", a.Name, r.Evaluate(a.Expr))
		}
		for b := range r.Blocks(body) {
			walk(b.Body)
		}
	}
	if body := r.parse("p.hcl", source, shown); body != nil {
		walk(body)
	}
	return found + fmt.Sprint(r.Silences()), r.Err()
}

func readsAsWritten(t *testing.T, source []byte) (thinned bool) {
	shown := thin(source)
	want, wantErr := valuesOf(source, source)
	got, err := valuesOf(source, shown)
	if (err == nil) != (wantErr == nil) || err == nil && got != want {
		t.Fatalf("%q is\n%s, %v\nand not\n%s, %v", source, got, err, want, wantErr)
	}
	return !bytes.Equal(shown, source)
}

// lists says of each file whether it is thinned.
var lists = map[string]bool{
	`a = ["é", "b", " c ",	"", "e"]`:                                                          true,
	"a = [\r\n  \"a\",\r\n  \"b\",\r\n\r\n  \"c\",\r\n  \"d\",\r\n]\r\n":                      true,
	`a = concat(["a", "b", "c"], [["d", "e", "f"], "g", "h", "i", "j", 1])`:                   true,
	`a = ["${param.x}", "b", "c\n", "d", "$${", "e", "é", "f", "%", "g"]`:                     true,
	"a = [\n\"a\", # postern:ignore x\n\"b\",\n\"c\",\n\"d\", # postern:ignore y\n\"e\",\n]":  true,
	"a = [\n\"a\",\n# postern:ignore x\n\"b\",\n\"c\",\n\"d\",\n# postern:ignore y\n\"e\"\n]": true,
	"\ufeffa = [\"a\", \"b\", \"c\"]":                                                         true,
	`a = local["a", "b", "c"]`:                                                                true,
	`a = [("a"), "b", "c" , "d", /* é */ "e", "f"]`:                                           false,
	`a = [{ k = "a", "b", "c" = 1 }]`:                                                         false,
	`a = [concat("a", "b", "c")]`:                                                             false,
	`a = ["[\", \"b\", \"c", "x"] # ["a", "b", "c"]`:                                          false,
	"a = [ /* \" */ \"\", \"\" /* \", \"b\", \" */ ]":                                         false,
	"a = [<<X\n\"a\", \"b\", \"c\"\nX\n, \"a\", \"b\", \"c\"]":                                false,
}

func TestThinnedListsReadAsWritten(t *testing.T) {
	for source, want := range lists {
		if thinned := readsAsWritten(t, []byte(source)); thinned != want {
			t.Errorf("%q: thinned is %t", source, thinned)
		}
		for cut := range len(source) {
			readsAsWritten(t, []byte(source[:cut]+source[cut+1:]))
			readsAsWritten(t, []byte(source[:cut]))
		}
	}
}

func TestMistakeInAThinnedListHasItsPlace(t *testing.T) {
	var r Reader
	list := r.Evaluate(r.Parse("p.hcl", []byte("a = [\"é\",\n  \"b\", \"wrong\", \"d\"]")).Attributes["a"].Expr)
	r.Report(list.Items[2].Range, "cause", "fix")
	if text := r.Err().Error(); !strings.HasPrefix(text, "p.hcl:2:8:") || !strings.Contains(text, `"b", "wrong", "d"]`) {
		t.Error(text)
	}
}

func FuzzThinnedListsReadAsWritten(f *testing.F) {
	for source := range lists {
		f.Add([]byte(source))
	}
	f.Fuzz(func(t *testing.T, source []byte) { readsAsWritten(t, source) })
}

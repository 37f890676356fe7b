package profile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"
)

// reader takes typed values out of JSON whose every value knows its line. It
// keeps the first error, and gives zero values from then on.
type reader struct {
	path string
	err  error
}

// value is nil where a key is left out or null.
type value = hcl.Expression

func (r *reader) fail(at value, format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("%s:%d: %s", r.path, at.Range().Start.Line, fmt.Sprintf(format, args...))
	}
}

func (r *reader) parse(content []byte) value {
	content = bytes.TrimPrefix(content, []byte("\uFEFF"))
	if r.err = checkSyntax(r.path, content); r.err != nil {
		return nil
	}
	root, diagnostics := hcljson.ParseExpression(content, r.path)
	if diagnostics.HasErrors() {
		r.err = diagnostics
	}
	return root
}

// object takes keys in any letter case, as Docker does.
func (r *reader) object(v value, keys ...string) map[string]value {
	fields := map[string]value{}
	if v == nil {
		return fields
	}
	pairs, diagnostics := hcl.ExprMap(v)
	if diagnostics.HasErrors() {
		r.fail(v, "this is not an object: write {...}, with the keys %s", strings.Join(keys, ", "))
	}
	for _, pair := range pairs {
		key := r.text(pair.Key)
		i := slices.IndexFunc(keys, func(known string) bool { return strings.EqualFold(known, key) })
		if i < 0 {
			r.fail(pair.Key, "postern cannot enforce the key %q: remove it, or write one of %s", key, strings.Join(keys, ", "))
			break
		}
		if _, again := fields[keys[i]]; again {
			r.fail(pair.Key, "%q is given twice: keep one", key)
		}
		fields[keys[i]] = pair.Value
		if content, _ := pair.Value.Value(nil); content.IsNull() {
			fields[keys[i]] = nil
		}
	}
	return fields
}

func (r *reader) list(v value) []value {
	if v == nil {
		return nil
	}
	items, diagnostics := hcl.ExprList(v)
	if diagnostics.HasErrors() {
		r.fail(v, "this is not a list: put it in [...]")
	}
	return items
}

func (r *reader) text(v value) string {
	if v == nil {
		return ""
	}
	content, _ := v.Value(nil)
	if content.Type() != cty.String {
		r.fail(v, "this is not text: write a name in quotes")
		return ""
	}
	return strings.TrimSpace(content.AsString())
}

func (r *reader) integer(v value, limit uint64) uint64 {
	if v == nil {
		return 0
	}
	if content, _ := v.Value(nil); content.Type() == cty.Number && content.AsBigFloat().IsInt() {
		if number, accuracy := content.AsBigFloat().Uint64(); accuracy == big.Exact && number <= limit {
			return number
		}
	}
	r.fail(v, "this is out of range: write a whole number from 0 to %d, without quotes", limit)
	return 0
}

// checkSyntax comes first because encoding/json bounds nesting, and HCL's parser does not.
func checkSyntax(path string, content []byte) error {
	var syntax *json.SyntaxError
	if err := json.Unmarshal(content, new(json.RawMessage)); errors.As(err, &syntax) {
		line := 1 + bytes.Count(content[:max(syntax.Offset-1, 0)], []byte("\n"))
		return fmt.Errorf("%s:%d: %w: a profile is JSON in UTF-8, with no comments and no comma before a closing bracket", path, line, err)
	}
	return nil
}

package rules

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"postern/internal/lang/preset"
	"postern/internal/lang/schema"
)

// combine makes one of the blocks that add up across files, and takes from presets what gives way.
func (d *decoder) combine(parts []*part) (bodies []*hclsyntax.Body) {
	first := map[string]*hclsyntax.Block{}
	for _, p := range parts {
		met := map[string]bool{} // a second in one file is left to be reported
		p.body.Blocks = slices.DeleteFunc(p.body.Blocks, func(b *hclsyntax.Block) bool {
			s := schema.Policy.Block(b.Type)
			if s == nil || !s.AddsUp || met[b.Type] || len(b.Labels) > 0 {
				// A preset's tests are about it alone, and the user's own rules may rightly allow more.
				return b.Type == "test" && preset.Named(p.Path) && !preset.Named(parts[0].Path)
			}
			met[b.Type] = true
			if first[b.Type] == nil {
				first[b.Type] = b
				return false
			}
			d.Merge(first[b.Type], b, s.FreeNames)
			return true
		})
		bodies = append(bodies, p.body)
	}
	return bodies
}

// givesWay is true of a preset's file whose path, or secret whose variable, another has already.
func (d *decoder) givesWay(b *hclsyntax.Block) bool {
	if !preset.Named(b.TypeRange.Filename) {
		return false
	}
	what := b.Type + " " + strings.Join(b.Labels, "")
	if env := b.Body.Attributes["env"]; env != nil {
		what = "secret in $" + d.Evaluate(env.Expr).Text
	}
	_, taken := d.defined[what]
	return taken
}

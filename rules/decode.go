package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"postern/internal/plain"
	"postern/rules/internal/syntax"
)

const (
	formatVersion = "1"
	maxRuleName   = 128
)

// decoder turns parsed files into a policy's settings and drafts of its rules.
type decoder struct {
	*syntax.Reader
	policy  *Policy
	drafts  []*draft
	defined map[string]hcl.Range
	// within holds the types and labels of the blocks being read, and draft the rule among them.
	within  []string
	draft   *draft
	entered map[*hclsyntax.Block]bool
	// toolRules holds the entries of tools' rules, to be checked once every rule is known.
	toolRules []syntax.Value
}

type (
	attributes map[string]func(syntax.Value)
	blocks     map[string]func(*hclsyntax.Block)
)

// schema says what a body may hold.
type schema struct {
	attributes attributes
	blocks     blocks
}

func (d *decoder) files(bodies []*hclsyntax.Body) {
	// Locals come first, so that the order of blocks and files never matters.
	locals := d.single(func(block *hclsyntax.Block) {
		d.Define(block.Body)
		d.body(&hclsyntax.Body{Blocks: block.Body.Blocks}, schema{})
	})
	for _, body := range bodies {
		for _, block := range body.Blocks {
			if block.Type == "locals" {
				locals(block)
			}
		}
	}
	top := schema{
		attributes: attributes{"version": d.version},
		blocks: blocks{
			"locals":      func(*hclsyntax.Block) {},
			"allow":       d.rule(Allow),
			"ask":         d.rule(Ask),
			"secret":      d.secret,
			"host_port":   d.hostPort,
			"alert":       d.alert,
			"deny":        d.rule(Deny),
			"kill":        d.rule(Kill),
			"kill_switch": func(block *hclsyntax.Block) { d.policy.switches = d.killSwitch(d.policy.switches, block, "") },
			"client":      d.client,
			"inbound":     d.inbound,
			"upstream":    d.single(d.upstream),
			"dns":         d.single(d.dns),
			"filesystem":  d.single(d.filesystem),
			"environment": d.single(d.environment),
			"agent":       d.single(d.agent),
			"tool":        d.tool,
			"test":        d.test,
			"knowledge":   d.single(d.knowledge),
			"signature":   d.signature,
			"limits":      d.limits,
		},
	}
	for _, body := range bodies {
		d.body(body, top)
	}
	d.finishTools()
	d.policy.review.Silences = d.Silences()
	slices.SortFunc(d.policy.inbound, func(a, b *inboundRule) int { return byName(a.rule, b.rule) })
	slices.SortFunc(d.policy.switches, func(a, b killSwitch) int { return strings.Compare(a.name, b.name) })
}

func (d *decoder) version(v syntax.Value) {
	if d.Expect(v, syntax.Number) && v.Text != formatVersion {
		d.Report(v.Range, "this release does not know policy version "+v.Text, "write version = "+formatVersion+", or upgrade postern")
	}
}

func (d *decoder) body(body *hclsyntax.Body, s schema) {
	for _, attribute := range syntax.Attributes(body) {
		if read := s.attributes[attribute.Name]; read != nil {
			v := d.Evaluate(attribute.Expr)
			d.note(attribute.Name, attribute.NameRange, v)
			read(v)
		} else {
			d.unknown("attribute", attribute.Name, attribute.NameRange, s)
		}
	}
	for _, block := range body.Blocks {
		if read := s.blocks[block.Type]; read != nil {
			leave := d.enter(block)
			read(block)
			leave()
		} else {
			d.unknown("block", block.Type, block.TypeRange, s)
		}
	}
}

func (d *decoder) unknown(kind, word string, at hcl.Range, s schema) {
	known := slices.Concat(slices.Sorted(maps.Keys(s.attributes)), slices.Sorted(maps.Keys(s.blocks)))
	switch {
	case s.attributes[word] != nil:
		d.Report(at, fmt.Sprintf("%q is an attribute, not a block", word), fmt.Sprintf("write %s = ...", word))
	case s.blocks[word] != nil:
		d.Report(at, fmt.Sprintf("%q is a block, not an attribute", word), fmt.Sprintf("write %s { ... } with no equals sign", word))
	case len(known) == 0:
		d.Report(at, fmt.Sprintf("unknown %s %q", kind, word), "write NAME = VALUE")
	default:
		d.Report(at, fmt.Sprintf("unknown %s %q", kind, word), syntax.Suggest(word, known, "use one of "+strings.Join(known, ", ")))
	}
}

// single guards a block that takes no label and may appear once in all the files.
func (d *decoder) single(read func(*hclsyntax.Block)) func(*hclsyntax.Block) {
	return func(block *hclsyntax.Block) {
		if len(block.Labels) > 0 {
			d.Report(block.LabelRanges[0], fmt.Sprintf("a %s block takes no label", block.Type), "remove the label")
		}
		if d.unique(block.Type+" block", block.DefRange(), "merge the two") {
			read(block)
		}
	}
}

func (d *decoder) unique(what string, at hcl.Range, fix string) bool {
	if earlier, taken := d.defined[what]; taken {
		d.Report(at, fmt.Sprintf("a second %s; the first is at %s", what, syntax.Position(earlier)), fix)
		return false
	}
	d.defined[what] = at
	return true
}

func (d *decoder) label(block *hclsyntax.Block) (string, bool) {
	if len(block.Labels) != 1 {
		d.Report(block.DefRange(), "this block needs exactly one label", fmt.Sprintf(`write %s "name" { ... }`, block.Type))
		return "", false
	}
	label := strings.TrimSpace(block.Labels[0])
	if label == "" || len(label) > maxRuleName || plain.Text(label) != label || strings.HasPrefix(label, "--") {
		d.Report(block.LabelRanges[0], "this label cannot be shown in a log",
			fmt.Sprintf("use 1 to %d printable characters that do not begin with --", maxRuleName))
		return "", false
	}
	return label, true
}

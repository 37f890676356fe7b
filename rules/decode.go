package rules

import (
	"fmt"
	"hash"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"postern/internal/lang/schema"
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
	within []string
	draft  *draft
	// toolRules holds the entries of tools' rules, to be checked once every rule is known.
	toolRules []syntax.Value
	// These wait likewise for the client blocks.
	clientSets            []*clientSet
	groups, testedClients []syntax.Value
	testedTaints          []syntax.Value

	lists  lists
	digest hash.Hash
}

// block is a block as it was written, and as the schema describes it.
type block struct {
	*hclsyntax.Block
	schema *schema.Block
	// label is empty if there is none, or it has been reported.
	label string
}

func (b block) has(attribute string) bool { return b.Body.Attributes[attribute] != nil }

type (
	attributes map[string]func(syntax.Value)
	blocks     map[string]func(block)
)

// readers holds a function for each word that the schema allows in one block.
type readers struct {
	attributes attributes
	blocks     blocks
	// first is the type of the blocks that the rest may refer to, wherever they are written.
	first string
}

func (d *decoder) files(bodies []*hclsyntax.Body) {
	d.read(schema.Policy, readers{
		attributes: attributes{"version": d.version, "include": func(syntax.Value) {}}, // its parts are among the bodies
		first:      "locals",
		blocks: blocks{
			"locals":      d.locals,
			"allow":       d.named("rule", d.rule(Allow)),
			"ask":         d.named("rule", d.rule(Ask)),
			"deny":        d.named("rule", d.rule(Deny)),
			"kill":        d.named("rule", d.rule(Kill)),
			"inbound":     d.named("rule", d.inbound),
			"secret":      d.named("secret", d.secret),
			"alert":       d.named("alert", d.alert),
			"client":      d.named("client", d.client),
			"test":        d.named("test", d.test),
			"kill_switch": func(b block) { d.policy.switches = d.killSwitch(d.policy.switches, b, "") },
			"limits":      func(b block) { d.policy.limits.session = d.limit(d.policy.limits.session, b, "") },
			"host_port":   d.hostPort,
			"upstream":    d.upstream,
			"dns":         d.dns,
			"filesystem":  d.filesystem,
			"environment": d.environment,
			"file":        d.file,
			"agent":       d.agent,
			"tool":        d.tool,
			"knowledge":   d.knowledge,
			"signature":   d.signature,
		},
	}, bodies...)
	d.finishTools()
	d.finishClients()
	d.finishTaints()
	d.policy.review.Silences = d.Silences()
	slices.SortFunc(d.policy.inbound, func(a, b *inboundRule) int { return byName(a.rule, b.rule) })
	slices.SortFunc(d.policy.switches, func(a, b killSwitch) int { return strings.Compare(a.name, b.name) })
}

func (d *decoder) version(v syntax.Value) {
	if d.Expect(v, syntax.Number) && v.Text != formatVersion {
		d.Report(v.Range, "this release does not know policy version "+v.Text, "write version = "+formatVersion+", or upgrade postern")
	}
}

func (d *decoder) locals(b block) {
	d.Define(b.Body)
	d.read(b.schema, readers{}, &hclsyntax.Body{Blocks: b.Body.Blocks})
}

// attributes reads a block that holds no others.
func (d *decoder) attributes(b block, known attributes) {
	d.read(b.schema, readers{attributes: known}, b.Body)
}

// read hands each word that the schema allows to its reader, and reports the others.
func (d *decoder) read(s *schema.Block, r readers, bodies ...*hclsyntax.Body) {
	// A reader that the schema lacks would never run, and nothing else would show it.
	if len(r.attributes) != len(s.Attributes) || len(r.blocks) != len(s.Blocks) {
		panic(fmt.Sprintf("rules: the readers of block %q do not match its schema", s.Type))
	}
	for _, body := range bodies {
		for _, inner := range body.Blocks {
			if r.first != "" && inner.Type == r.first {
				d.block(s, inner, r)
			}
		}
	}
	for _, body := range bodies {
		for _, attribute := range syntax.Attributes(body) {
			if !s.HasAttribute(attribute.Name) {
				d.unknown("attribute", attribute.Name, attribute.NameRange, s)
				continue
			}
			v := d.Evaluate(attribute.Expr)
			d.note(attribute.Name, attribute.NameRange, v)
			r.attributes[attribute.Name](v)
		}
		for inner := range d.Blocks(body) {
			if inner.Type != r.first {
				d.block(s, inner, r)
			}
		}
	}
}

// block checks a block's form, and hands it to its reader.
func (d *decoder) block(outer *schema.Block, written *hclsyntax.Block, r readers) {
	b := block{Block: written, schema: outer.Block(written.Type)}
	switch {
	case b.schema == nil:
		d.unknown("block", b.Type, b.TypeRange, outer)
		return
	case d.givesWay(written):
		return
	case b.schema.Form == schema.Labelled, b.schema.Form == schema.OptionalLabel && len(b.Labels) > 0:
		b.label = d.label(b)
	case b.schema.Form == schema.Single && outer.Form == schema.Single: // inside a block that repeats, its reader counts
		if len(b.Labels) > 0 {
			d.Report(b.LabelRanges[0], fmt.Sprintf("a %s block takes no label", b.Type), "remove the label")
		}
		if !d.unique(b.Type+" block", b.DefRange(), "merge the two") {
			return
		}
	}
	within, draft := d.within, d.draft
	d.within = append(slices.Clip(within), b.Type)
	if b.label != "" {
		d.within = append(d.within, b.label)
	}
	d.note("", b.DefRange(), syntax.Value{})
	r.blocks[b.Type](b)
	d.within, d.draft = within, draft
}

func (d *decoder) unknown(kind, word string, at hcl.Range, s *schema.Block) {
	var known []string
	for _, a := range s.Attributes {
		known = append(known, a.Name)
	}
	for _, b := range s.Blocks {
		known = append(known, b.Type)
	}
	slices.Sort(known[:len(s.Attributes)])
	slices.Sort(known[len(s.Attributes):])
	switch {
	case s.HasAttribute(word):
		d.Report(at, fmt.Sprintf("%q is an attribute, not a block", word), fmt.Sprintf("write %s = ...", word))
	case s.Block(word) != nil:
		d.Report(at, fmt.Sprintf("%q is a block, not an attribute", word), fmt.Sprintf("write %s { ... } with no equals sign", word))
	case s.FreeNames:
		d.Report(at, fmt.Sprintf("unknown %s %q", kind, word), "write NAME = VALUE")
	default:
		d.Report(at, fmt.Sprintf("unknown %s %q", kind, word), syntax.Suggest(word, known, "use one of "+strings.Join(known, ", ")))
	}
}

// named guards a block whose label no other of its kind may have.
func (d *decoder) named(kind string, read func(block)) func(block) {
	return func(b block) {
		if b.label != "" && d.unique(fmt.Sprintf("%s named %q", kind, b.label), b.DefRange(), "rename one of them") {
			read(b)
		}
	}
}

// fullName names a block whose label is optional, and reports whether that name is sound and its own.
func (d *decoder) fullName(prefix string, b block) (name string, ok bool) {
	name = prefix + b.Type
	if len(b.Labels) > 0 {
		if b.label == "" {
			return "", false
		}
		name += "." + b.label
	}
	return name, d.unique(name+" block", b.DefRange(), "merge the two, or give each a label of its own")
}

// require reports a block that lacks an attribute.
func (d *decoder) require(b block, attribute, subject, fix string) {
	if !b.has(attribute) {
		d.Report(b.DefRange(), "this "+subject+" has no "+attribute, fix)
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

func (d *decoder) label(b block) string {
	if len(b.Labels) != 1 {
		d.Report(b.DefRange(), "this block needs exactly one label", fmt.Sprintf(`write %s "name" { ... }`, b.Type))
		return ""
	}
	label := strings.TrimSpace(b.Labels[0])
	if label == "" || len(label) > maxRuleName || plain.Text(label) != label || strings.HasPrefix(label, "--") {
		d.Report(b.LabelRanges[0], "this label cannot be shown in a log",
			fmt.Sprintf("use 1 to %d printable characters that do not begin with --", maxRuleName))
		return ""
	}
	return label
}

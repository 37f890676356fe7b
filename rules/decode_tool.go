package rules

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"

	"postern/internal/lang/signature"
	"postern/internal/lang/tooling"
	"postern/rules/internal/syntax"
)

const day = 24 * 60 * 60

// newTool adds a tool with the default limits.
func (d *decoder) newTool(name string, at hcl.Range) *tooling.Tool {
	t := &tooling.Tool{Name: name, Position: syntax.Position(at), Confinement: tooling.Confinement{
		MaxRuntime: time.Minute, MaxOutput: 16 << 10, MaxMemory: 1 << 30, MaxProcesses: 64,
	}}
	d.checkIdentifier(name, at)
	if d.unique(fmt.Sprintf("tool named %q", name), at, "rename one of them") {
		d.policy.tools.config.Tools = append(d.policy.tools.config.Tools, t)
	}
	return t
}

func (d *decoder) checkIdentifier(name string, at hcl.Range) {
	if !regexp.MustCompile(`^[A-Za-z_][\w-]{0,63}$`).MatchString(name) {
		d.Report(at, fmt.Sprintf("a model cannot use the name %q", name), "use up to 64 letters, digits, underscores and hyphens, beginning with a letter")
	}
}

func (d *decoder) tool(b block) {
	name := b.label
	if name == "" {
		return
	}
	t := d.newTool(name, b.DefRange())
	switches := d.policy.tools.switches
	d.read(b.schema, readers{
		attributes: d.tainting(&t.Tainting, attributes{
			"description": func(v syntax.Value) { t.Description = d.text(v) },
			"command":     func(v syntax.Value) { t.Command = d.command(t, v) },
			"rules": func(v syntax.Value) {
				t.Rules, d.toolRules = syntax.Each(d.Reader, v, asIs), append(d.toolRules, v.Items...)
			},
			"scope_cidr":      func(v syntax.Value) { t.Scope = syntax.Some(d.Reader, v, parsePrefix) },
			"allow_flags":     func(v syntax.Value) { t.AllowFlags = syntax.Each(d.Reader, v, parseFlag) },
			"deny_flags":      func(v syntax.Value) { t.DenyFlags = syntax.Each(d.Reader, v, parseFlag) },
			"max_calls":       func(v syntax.Value) { t.MaxCalls = d.count(v, 1, maxCount) },
			"cost":            func(v syntax.Value) { t.Cost = d.count(v, 0, maxCount) },
			"max_runtime_s":   func(v syntax.Value) { t.MaxRuntime = time.Duration(d.count(v, 1, day)) * time.Second },
			"max_output":      func(v syntax.Value) { t.MaxOutput = d.size(v, 1, 16<<20) },
			"max_memory":      func(v syntax.Value) { t.MaxMemory = d.size(v, 1<<20, 1<<40) },
			"max_processes":   func(v syntax.Value) { t.MaxProcesses = int(d.count(v, 1, 1<<15)) },
			"seccomp_profile": func(v syntax.Value) { t.SeccompProfile = d.relativePath(v) },
			"executables":     func(v syntax.Value) { t.Executables = syntax.Each(d.Reader, v, parsePath) },
			"read":            func(v syntax.Value) { t.Read = syntax.Each(d.Reader, v, parsePath) },
			"write":           func(v syntax.Value) { t.Write = syntax.Each(d.Reader, v, parsePath) },
		}),
		first: "param",
		blocks: blocks{
			"param":       func(inner block) { d.param(t, inner) },
			"kill_switch": func(inner block) { switches[name] = d.killSwitch(switches[name], inner, "tool."+name+".") },
			"http": func(inner block) {
				if t.HTTP != nil || len(inner.Labels) > 0 {
					d.Report(inner.DefRange(), "a tool has one http block, with no label", "make one tool for each request")
				}
				t.HTTP = d.request(t, inner)
			},
		},
	}, b.Body)

	if b.has("command") == (t.HTTP != nil) {
		d.Report(b.DefRange(), "a tool needs either a command or an http block", `write one, such as command = ["dig", param.name]`)
	}
	for _, word := range []string{"allow_flags", "deny_flags", "executables", "seccomp_profile", "read", "write"} {
		if a := b.Body.Attributes[word]; a != nil && t.HTTP != nil {
			d.Report(a.NameRange, word+" has no effect on an http tool", "remove it")
		}
	}
}

func parseFlag(text string) (string, error) {
	name, _, _ := strings.Cut(text, "=")
	if words := strings.Fields(name); len(words) > 1 {
		return "", syntax.Wrong(text, "is more than one word", fmt.Sprintf("write %q for the flag with that value", words[0]+"="+words[1]))
	}
	if !strings.HasPrefix(text, "-") {
		return "", syntax.Wrong(text, "is not a flag", `write it with its dashes, as in "-p" or "--script=banner"`)
	}
	return text, nil
}

func (d *decoder) command(t *tooling.Tool, v syntax.Value) (words []tooling.Text) {
	if v.Kind == syntax.String {
		d.Report(v.Range, "a command is a list of words, and no shell splits it", `write one such as ["dig", "+short", param.name]`)
		return nil
	}
	if !d.Expect(v, syntax.List) {
		return nil
	}
	if len(v.Items) == 0 || v.Items[0].Kind != syntax.String || v.Items[0].Text == "" {
		d.Report(v.Range, "a command must begin with the name of its program", "write that name out: the model cannot choose it")
		return nil
	}
	words = []tooling.Text{{{Literal: v.Items[0].Text}}}
	for _, item := range v.Items[1:] {
		words = append(words, d.template(t, item, true))
	}
	return words
}

// template reads text in which parameters may stand. A list may stand only alone, and only if spliced.
func (d *decoder) template(t *tooling.Tool, v syntax.Value, spliced bool) (text tooling.Text) {
	switch v.Kind {
	case syntax.Template:
		for _, part := range v.Items {
			text = append(text, d.template(t, part, false)...)
		}
		return text
	case syntax.Param:
		var names []string
		for _, p := range t.Params {
			names = append(names, p.Name)
		}
		if p := t.Param(v.Text); p == nil {
			d.Report(v.Range, "this tool has no param."+v.Text, syntax.Suggest(v.Text, names, fmt.Sprintf(`add param %q { type = "string" }`, v.Text)))
		} else if p.Type == tooling.List && !spliced {
			d.Report(v.Range, "a list cannot be part of a string", "give param."+v.Text+" an entry of its own, or another type")
		}
		return tooling.Text{{Param: v.Text}}
	case syntax.Number, syntax.Bool:
		return tooling.Text{{Literal: v.Text}}
	}
	d.Expect(v, syntax.String)
	return tooling.Text{{Literal: strings.ReplaceAll(v.Exact, "\r\n", "\n")}}
}

func (d *decoder) finishTools() {
	config := &d.policy.tools.config
	slices.SortFunc(config.Tools, func(a, b *tooling.Tool) int { return strings.Compare(a.Name, b.Name) })
	slices.SortFunc(config.Signatures, func(a, b signature.Signature) int { return strings.Compare(a.Name, b.Name) })
	if len(d.toolRules) == 0 {
		return
	}
	var allowing []string
	for _, r := range d.drafts {
		if r.verdict.grants() {
			allowing = append(allowing, r.name)
		}
	}
	slices.Sort(allowing)
	for _, v := range d.toolRules {
		if _, found := slices.BinarySearch(allowing, v.Text); !found && v.Kind != syntax.Broken {
			d.Report(v.Range, fmt.Sprintf("there is no allow rule named %q", v.Text),
				syntax.Suggest(v.Text, allowing, "name an allow rule; deny and kill rules apply to every tool already"))
		}
	}
}

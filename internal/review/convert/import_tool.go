package convert

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"postern/internal/review/compose"
)

// tool reads the JSON policy of one tool. That says nothing of what the tool runs.
func (i *importer) tool(text []byte) {
	document := i.onlyDocument(text)
	fields := i.fields(document, "tool", "scope_cidr", "deny_flags", "allow_flags", "max_runtime_s", "seccomp_profile", "kill_switch")
	name := i.text(fields["tool"])
	if name == "" {
		i.fail(1, `the tool has no name: add one such as "tool": "nmap_scan"`)
		return
	}
	scope := i.texts(fields["scope_cidr"])
	if scope == nil {
		i.noteAt(document.Line, "with no scope_cidr, the tool may reach nothing")
	} else {
		i.out.Gap()
		i.out.Block("allow", name+"-scope", func() { i.out.Strings("cidrs", scope) })
	}
	program, _, _ := strings.Cut(name, "_")
	i.noteAt(fields["tool"].Line, "this format has no command, so %q with flags and a target is a guess from the tool's name: check it", program)
	i.out.Gap()
	i.out.Block("tool", name, func() {
		i.out.Comment("The command and its parameters are a guess from the tool's name.")
		i.out.Set("command", "["+compose.Quote(program)+", param.flags, param.target]")
		if scope != nil {
			i.out.Strings("rules", []string{name + "-scope"})
			i.out.Strings("scope_cidr", scope)
		}
		i.toolLimits(fields)
		i.out.Gap()
		i.out.Block("param", "target", func() { i.out.Set("type", `"address"`) })
		i.out.Block("param", "flags", func() {
			i.out.Set("type", `"list"`)
			i.out.Set("default", "[]")
		})
	})
	i.killSwitch(fields["kill_switch"])
}

func (i *importer) toolLimits(fields map[string]*yaml.Node) {
	i.out.Strings("deny_flags", i.texts(fields["deny_flags"]))
	if flags := i.texts(fields["allow_flags"]); flags != nil {
		i.out.Strings("allow_flags", flags)
	} else if fields["allow_flags"] != nil {
		i.out.Set("allow_flags", "[]")
	}
	if n := fields["max_runtime_s"]; n != nil {
		i.out.Set("max_runtime_s", strconv.Itoa(i.number(n, math.MaxInt32)))
	}
	if n := fields["seccomp_profile"]; n != nil {
		i.out.Set("seccomp_profile", compose.Quote(i.text(n)))
		if !strings.HasPrefix(i.text(n), "/") {
			i.noteAt(n.Line, "seccomp_profile will be looked for relative to the file that you save this in")
		}
	}
}

func (i *importer) killSwitch(n *yaml.Node) {
	const budget = "on_token_budget_exceeded"
	fields := i.fields(n, "on_outbound_dns", "on_unexpected_egress", "on_refused_tool_call", budget)
	if len(fields) == 0 {
		return
	}
	i.out.Gap()
	i.out.Block("kill_switch", "", func() {
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			switch value := strings.ToLower(i.text(fields[key])); {
			case key == budget && value == "false":
			case key == budget:
				i.out.Set(key, strconv.Itoa(i.number(fields[key], math.MaxInt32)))
			case value == "true", value == "false":
				i.out.Set(key, value)
			default:
				i.fail(fields[key].Line, "%s is %.80q: write true or false", key, value)
			}
		}
	})
}

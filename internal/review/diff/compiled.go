package diff

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"postern/internal/lang/outline"
	"postern/internal/lang/signature"
	"postern/internal/lang/tooling"
	"postern/rules"
)

// Settings that no attribute holds, since several blocks together make them.
const (
	killsAtTokens  = "(token budget)"
	alertsAtTokens = "(token budget, dry runs included)"
	onRefusedCall  = "(on a refused tool call)"
	dryRun         = "(dry run)"
	reserved       = "(reserved addresses)"
	watched        = "(monitored)"
	dryRunClients  = "(clients, beside a dry run)"
	inForce        = "(in force)"
	exclusive      = "(exclusive)"
	// subject is what a rule's own limits count.
	subject = "(its rule)"
)

// addCompiled puts in what the compiled policy knows better than its text: defaults, and one spelling.
func (all blocks) addCompiled(s side) {
	config := s.Tooling()
	for _, t := range config.Tools {
		if k := config.Knowledge; k != nil && k.Tool == t {
			maps.Copy(all.at("knowledge").values, map[string][]string{"tool": {t.Name}, "description": {t.Description}, "max_results": number(k.MaxResults)})
		} else {
			all.addTool(t)
		}
	}
	if digest := config.Agent.ModelDigest; digest != "" {
		all.at("agent").values["model_digest"] = []string{digest}
	}
	var guarded []string
	for _, secret := range s.Secrets() {
		for i := 0; secret.Exclusive && i < len(secret.Domains()); i++ {
			domain := secret.Domains()[i].String()
			guarded = append(guarded, domain)
			for _, place := range without(slices.Concat(secret.Headers, secret.Query), []string{"Authorization", "X-Api-Key"}) {
				guarded = append(guarded, place+" at "+domain)
			}
		}
		values := all.at("secret", secret.Name).values
		values["headers"] = slices.Sorted(slices.Values(secret.Headers))
		slices.Sort(values["domains"])
	}
	all.at("secret").values[exclusive] = sortedSet(guarded)
	all.addSignatures(config.Signatures)
	for _, b := range all {
		if b.values["clients"] != nil {
			b.values["clients"] = s.identities(s.members(b.values["clients"]))
		}
	}
	all.addSwitches(s)

	var claims []string
	monitored := map[string]bool{}
	for _, c := range s.Clients() {
		for _, a := range c.Addresses {
			claims = append(claims, a.String()+" for "+cmp.Or(c.MAC.String(), "a routed client"))
		}
		if c.Monitor {
			monitored[c.Name] = true
		}
	}
	all.at("client").values[reserved], all.at("client").values[watched] = slices.Sorted(slices.Values(claims)), s.identities(monitored)

	for _, r := range s.outline.Rules {
		if limits := all[fmt.Sprintf("%s %q limits", r.Verdict, r.Name)]; limits != nil {
			limits.values[subject] = []string{fmt.Sprint(r.Domains, r.CIDRs, " except ", r.ExceptDomains, r.ExceptCIDRs, r.ResolvesTo, r.Sources, r.Ports, r.TCP, r.UDP, r.ICMP, r.Requests)}
			if r.Clients != nil {
				limits.values[subject] = append(limits.values[subject], s.identities(r.Clients.Members)...)
			}
		}
	}
	for _, b := range all {
		if b.shape == "dns.zone" {
			b.values["records"] = records(b.values["records"])
		}
	}
}

func number[T int | int64](n T) []string { return []string{strconv.FormatInt(int64(n), 10)} }

func (all blocks) addTool(t *tooling.Tool) {
	maps.Copy(all.at("tool", t.Name).values, map[string][]string{
		"max_runtime_s": number(int64(t.MaxRuntime.Seconds())), "max_output": number(t.MaxOutput), "max_memory": number(t.MaxMemory),
		"max_processes": number(t.MaxProcesses), "cost": number(t.Cost),
	})
	if t.HTTP != nil {
		all.at("tool", t.Name, "http").values["method"] = []string{t.HTTP.Method}
	}
	for _, p := range t.Params {
		var denied, rewritten []string
		for _, value := range p.Deny {
			denied = append(denied, tooling.Fold(value))
		}
		for _, from := range slices.Sorted(maps.Keys(p.Rewrite)) {
			rewritten = append(rewritten, fmt.Sprintf("%q = %q", from, p.Rewrite[from]))
		}
		maps.Copy(all.at("tool", t.Name, "param", p.Name).values, map[string][]string{
			"type": {string(p.Type)}, "default": p.Default, "enum": p.Enum, "deny": denied, "rewrite": rewritten,
		})
	}
}

func (all blocks) addSignatures(written []signature.Signature) {
	var effects []string
	signatures := slices.Clone(written)
	for _, name := range signature.BuiltInNames() {
		if !slices.ContainsFunc(written, func(s signature.Signature) bool { return s.Name == name }) {
			signatures = append(signatures, signature.Signature{Name: name})
		}
	}
	for _, s := range signatures {
		what := s.Name
		if s.Action == signature.Off {
			continue
		}
		if s.Pattern != nil {
			what = "/" + s.Pattern.String() + "/"
		}
		effects = append(effects, what+" refuses")
		if s.Action == signature.Kill {
			effects = append(effects, what+" kills")
		}
	}
	all.at("signature").values[inForce] = effects
}

// addSwitches notes what the kill switches do besides judging flows.
func (all blocks) addSwitches(s side) {
	var budgets []int64
	// dry_run matters beyond flows only if some other setting kills.
	armed := slices.ContainsFunc(s.outline.Settings, func(setting outline.Setting) bool {
		return slices.ContainsFunc(setting.Values, func(v string) bool { return strings.EqualFold(trim(v), "kill") })
	})
	for _, b := range all {
		if n, err := strconv.ParseInt(trim(strings.Join(b.values["on_token_budget_exceeded"], "")), 10, 64); err == nil {
			budgets = append(budgets, n)
		}
	}
	slices.Sort(budgets)
	note := func(into *block, policy *rules.Policy) {
		for _, n := range slices.Backward(budgets) {
			if d, _ := policy.DecideTokens(n + 1); OutcomeOf(d) <= dryRunKilled {
				into.values[alertsAtTokens] = number(n)
				if !d.DryRun {
					into.values[killsAtTokens] = number(n)
				}
			}
		}
		into.values[onRefusedCall] = []string{"kill", "alert"}[OutcomeOf(policy.DecideRefusedCall("")):]
		// Kill rules show as flows. This is for the kills of signatures and limits.
		if armed && policy.DecideSignature("", true, netip.Addr{}).DryRun {
			into.values[dryRun] = []string{"without a source"}
		}
	}
	global := all.at("kill_switch")
	note(global, s.Policy)
	for _, t := range s.Tooling().Tools {
		if b := all[fmt.Sprintf("tool %q", t.Name)]; b != nil {
			note(b, s.ForTool(t.Name, nil))
		}
	}
	if armed {
		global.values[dryRun] = append(global.values[dryRun], all.dryRunSources()...)
		global.values[dryRunClients] = all.switchesForClients()
	}
}

// switchesForClients spells out the kill_switch blocks that have clients, if any block at all has dry_run.
func (all blocks) switchesForClients() (each []string) {
	dry := false
	for _, b := range all {
		dry = dry || b.shape == "kill_switch" && slices.Contains(b.values["dry_run"], "true")
		if b.shape == "kill_switch" && b.values["clients"] != nil {
			each = append(each, fmt.Sprint(b.values["clients"], b.values["sources"], " dry_run ", b.values["dry_run"]))
		}
	}
	if !dry {
		return nil
	}
	return sortedSet(each)
}

// dryRunSources lists the clients for which every kill_switch block that applies has dry_run.
func (all blocks) dryRunSources() []string {
	var dry, live []string
	for _, b := range all {
		if b.shape != "kill_switch" || b.place.File == "" || b.values["clients"] != nil {
			continue
		}
		sources := b.values["sources"]
		if sources == nil {
			sources = []string{"0.0.0.0/0", "::/0"}
		}
		if slices.Contains(b.values["dry_run"], "true") {
			dry = append(dry, sources...)
		} else {
			live = append(live, sources...)
		}
	}
	return spellRanges(difference(dry, live))
}

// records gives one entry for each address of each name.
func records(entries []string) (each []string) {
	for _, entry := range entries {
		name, list, _ := strings.Cut(entry, " = ")
		for _, p := range prefixesOf(strings.Split(strings.TrimSuffix(strings.TrimPrefix(list, "["), "]"), ",")) {
			each = append(each, canonicalName(name)+" = "+p.Addr().String())
		}
	}
	return each
}

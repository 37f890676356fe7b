package diff

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"postern/internal/lang/outline"
	"postern/internal/net/address"
	"postern/rules"
)

// This file is what the comparison knows of each block and attribute. Whatever is
// missing from it is compared by spelling, and any change to it is unproven.

var (
	// containers mean the same when they are empty as when they are left out.
	containers = []string{"dns", "filesystem", "environment", "upstream", "agent", "kill_switch", "client", "signature", "secret"}
	renameable = []string{"alert", "limits", "secret"}
)

type attribute struct {
	// judge is nil for what is compared by its consequences: as flows, or as a compiled setting.
	judge   judge
	spell   func(string) string
	private bool
	// unlisted marks the fallback, which nothing in the schema may be left to.
	unlisted bool
}

func attributeOf(shape, name string) attribute {
	ceiling, subset := limiting(numeric), granting(nil)
	switch kind := shape[strings.LastIndexByte(shape, '.')+1:]; kind {
	case "limits", "kill_switch":
		shape = kind
	case "allow", "ask", "deny", "kill":
		shape = "rule"
	}
	switch shape + "." + name {
	case ".version", ".include", "rule.quiet", "test.allow", "test.ask", "test.deny", "test.kill", "test.source", "test.client", "test.at", "test.tainted", "rule.description", "inbound.description", "client.description", "test.resolves_to",
		"test.call.arguments", "test.call.outcome", "test.call.reason", "test.call.command": // which enforce nothing
		return attribute{}
	case "rule.domains", "rule.cidrs", "rule.except", "rule.ports", "rule.protocols", "rule.sources", "rule.resolves_to", "rule.direct_dns",
		"rule.methods", "rule.paths", "rule.git", "rule.inspect", "rule.timeout_s", "inbound.from", "inbound.to", "inbound.ports", "inbound.protocols",
		"rule.clients", "rule.expires", "rule.domains_file", "rule.cidrs_file", "rule.taints", "rule.unless_tainted", "rule.if_tainted", "rule.mcp", "inbound.expires":
		return attribute{} // never among the settings: outline.Rule must carry each, and the spaces divide flows by it
	case "kill_switch.on_outbound_dns", "kill_switch.on_unexpected_egress", "kill_switch.on_refused_tool_call",
		"kill_switch.on_token_budget_exceeded", "kill_switch.dry_run", "kill_switch.sources", "kill_switch.clients", "client.groups", "client.monitor",
		"tool.rules", "secret.exclusive", "host_port.unless_tainted", "host_port.port", "host_port.methods", "host_port.paths", "client.mac", "client.addresses", "signature.pattern", "signature.action":
		return attribute{}
	case "tool.description", "tool.param.description", "tool.param.log", "knowledge.description":
		return attribute{judge: always(Neutral), spell: trim}
	case "tool.max_calls", "tool.max_runtime_s", "tool.max_output", "tool.max_memory", "tool.max_processes", "tool.param.max", "tool.param.max_length",
		"agent.context_tokens", "knowledge.max_calls", "knowledge.max_results", "limits.cost", "limits.requests_per_minute", "limits.distinct_names",
		"kill_switch." + killsAtTokens, "kill_switch." + alertsAtTokens, "tool." + killsAtTokens, "tool." + alertsAtTokens:
		return attribute{judge: ceiling, spell: trim}
	case "agent.max_steps": // whose default is the runner's
		return attribute{judge: numeric, spell: trim}
	case "limits.bytes_out":
		return attribute{judge: ceiling, spell: canonicalSize}
	case "tool.cost", "tool.param.min":
		return attribute{judge: limiting(opposite(numeric))}
	case "limits.clients":
		return attribute{judge: opposite(limiting(subset))}
	case "tool.param.enum", "secret.clients":
		return attribute{judge: limiting(subset)}
	case "tool.param.pattern", "agent.model_digest":
		return attribute{judge: limiting(always(Unproven))}
	case "tool.deny_flags", "tool.param.deny", "filesystem.hide", "filesystem.protect", "client." + reserved, "signature." + inForce, "kill_switch." + onRefusedCall, "tool." + onRefusedCall:
		return attribute{judge: opposite(subset), spell: trim}
	case "tool.taints", "tool.unless_tainted", "host_port.taints", "secret." + exclusive:
		return attribute{judge: opposite(subset), spell: strings.ToLower}
	case "tool.allow_flags":
		return attribute{judge: allowedFlags, spell: trim}
	case "tool.scope_cidr", "secret.sources":
		return attribute{judge: limiting(addresses), spell: canonicalPrefix}
	case "limits.sources":
		return attribute{judge: opposite(limiting(addresses)), spell: canonicalPrefix}
	case "upstream.except":
		return attribute{judge: either(addresses), spell: canonicalPrefix}
	case "filesystem.write", "filesystem.sockets", "filesystem.home", "tool.write", "upstream.ca_file":
		return attribute{judge: subset, spell: canonicalPath}
	case "filesystem.read", "tool.read":
		return attribute{judge: readable(shape == "filesystem"), spell: canonicalPath}
	case "tool.seccomp_profile", "knowledge.snapshot", "secret.file", "alert.webhook_file", "alert.header_file":
		return attribute{judge: always(Unproven), spell: canonicalPath}
	case "filesystem.repository":
		return attribute{judge: switchedOn}
	case "environment.pass":
		return attribute{judge: granting(coversVariable), spell: trim}
	case "tool.executables", "knowledge.public_keys", "secret.headers", "secret.query", "client." + watched, "kill_switch." + dryRun, "tool." + dryRun:
		return attribute{judge: subset, spell: trim}
	case "secret.domains":
		return attribute{judge: granting(coversName), spell: canonicalPattern}
	case "dns.upstreams", "dns.zone.upstreams":
		return attribute{judge: upstreams, spell: canonicalUpstream}
	case "dns.zone.records", "tool.param.rewrite", "tool.http.headers":
		return attribute{judge: either(subset), private: name == "headers"}
	case "limits.window":
		return attribute{judge: always(Unproven), spell: canonicalDuration}
	case "limits.on_exceeded":
		return attribute{judge: func(e edit) Effect {
			return effectOf(slices.Contains(e.before, "kill"), slices.Contains(e.after, "kill"))
		}, spell: strings.ToLower}
	case "upstream.proxy":
		return attribute{judge: always(Unproven), spell: canonicalProxy}
	case "alert.webhook", "alert.command", "environment.set", "file.content":
		return attribute{judge: always(Unproven), private: true}
	case "agent.model", "agent.instructions", "secret.env":
		return attribute{judge: always(Unproven), spell: trim}
	case "tool.command", "tool.param.type", "tool.param.default", "tool.http.method", "tool.http.url", "tool.http.body", "knowledge.tool",
		"secret.placeholder", "secret.optional", "alert.on", "alert.format", "alert.syslog", "limits.flows_per_minute", "limits.open_flows", "limits." + subject, "kill_switch." + dryRunClients,
		"dns.tunnelling.max_bytes", "dns.tunnelling.window", "dns.tunnelling.action":
		return attribute{judge: always(Unproven)}
	}
	return attribute{judge: always(Unproven), unlisted: true}
}

// blockJudge judges the coming or going of a whole block.
type blockJudge func(b *block, name string, added bool, after side) (Effect, string)

// blockJudgeOf is nil for a block that is no more than its attributes.
func blockJudgeOf(shape string) blockJudge {
	simple := func(whenAdded, whenRemoved Effect) blockJudge {
		return func(_ *block, _ string, added bool, _ side) (Effect, string) {
			if added {
				return whenAdded, "added"
			}
			return whenRemoved, "removed"
		}
	}
	switch shape {
	case "allow", "ask", "deny", "kill", "kill_switch", "tool.kill_switch", "host_port", "client", "signature":
		return nil
	case "tool", "knowledge":
		return simple(Wider, Narrower)
	case "limits", "allow.limits", "ask.limits":
		return simple(Narrower, Wider)
	case "secret":
		return judgeSecret
	case "dns.zone":
		return judgeZone
	}
	return simple(Unproven, Unproven)
}

func judgeSecret(b *block, _ string, added bool, after side) (Effect, string) {
	variable := strings.Join(b.values["env"], "")
	switch {
	case added:
		return Wider, "added, for " + strings.Join(b.values["domains"], ", ")
	case variable != "" && slices.ContainsFunc(after.Sandbox().Pass, func(pattern string) bool { return coversVariable(pattern, variable) }):
		return Wider, "removed, so environment.pass hands the command the real value"
	}
	return Narrower, "removed"
}

func judgeZone(_ *block, name string, added bool, after side) (Effect, string) {
	if added {
		return Wider, "added"
	}
	zone, _ := rules.ParseName(strings.Split(name, `"`)[1])
	resolves := after.Zone(zone) != nil
	for _, r := range after.outline.Rules {
		for _, p := range r.Domains {
			resolves = resolves || outline.Grants(r.Verdict) && (strings.HasSuffix("."+p.Name, "."+zone.String()) || coversName(p.String(), zone.String()))
		}
	}
	if resolves {
		return Unproven, "removed, so lookups of its names go to other upstreams"
	}
	return Narrower, "removed"
}

// switchedOn is for a switch that grants something.
func switchedOn(e edit) Effect {
	was, is := slices.Contains(e.before, "true"), slices.Contains(e.after, "true")
	return effectOf(is && !was, was && !is)
}

// upstreams cannot rank the host's resolvers against those of a list.
func upstreams(e edit) Effect {
	if e.before == nil || e.after == nil && e.was.shape == "dns" {
		return Unproven
	}
	return granting(nil)(e)
}

func canonicalName(text string) string {
	name, _ := rules.ParseName(text)
	return name.String()
}

func canonicalPattern(text string) string {
	if name, wild := strings.CutPrefix(text, "*."); wild {
		return "*." + canonicalName(name)
	}
	return canonicalName(text)
}

func canonicalPrefix(text string) string { return prefixesOf([]string{text})[0].String() }

// canonicalPath leaves .. alone, since it may follow a link.
func canonicalPath(text string) string {
	if strings.Contains(text, "..") || strings.HasPrefix(text, "./~") {
		return text
	}
	return path.Clean(text)
}

func canonicalUpstream(text string) string {
	if upstream, err := netip.ParseAddrPort(text); err == nil {
		return strings.TrimSuffix(address.CanonicalPort(upstream).String(), ":53")
	}
	_, a, _ := rules.ParseHost(text)
	return strings.TrimSuffix(netip.AddrPortFrom(a, 53).String(), ":53")
}

func canonicalProxy(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return text
	}
	u.Host, u.Path = net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), "80")), ""
	return u.String()
}

func canonicalSize(text string) string {
	if n, err := humanize.ParseBytes(text); err == nil {
		return strconv.FormatUint(n, 10)
	}
	return text
}

func canonicalDuration(text string) string {
	if d, err := time.ParseDuration(text); err == nil {
		return d.String()
	}
	return text
}

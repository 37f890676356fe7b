package lint

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"postern/internal/lang/outline"
	"postern/rules"
)

// block is the settings of one block. The first is the block itself.
type block []outline.Setting

// blocks yields those of one type, wherever they are.
func (l *linter) blocks(kind string) iter.Seq[block] {
	return func(yield func(block) bool) {
		for start, s := range l.settings {
			if path := pairs(s.Block); s.Attribute != "" || path[(len(path)-1)&^1] != kind {
				continue
			}
			end := start + 1
			for end < len(l.settings) && l.settings[end].Attribute != "" && slices.Equal(l.settings[end].Block, s.Block) {
				end++
			}
			if !yield(l.settings[start:end]) {
				return
			}
		}
	}
}

// pairs leaves out the one block that holds others and has no label, so that types and labels alternate.
func pairs(path []string) []string {
	if len(path) > 1 && path[0] == "dns" {
		return path[1:]
	}
	return path
}

func (b block) get(attribute string) outline.Setting {
	if i := slices.IndexFunc(b, func(s outline.Setting) bool { return s.Attribute == attribute }); i >= 0 {
		return b[i]
	}
	return outline.Setting{Place: b[0].Place}
}

func (b block) at(attribute string) outline.Place { return b.get(attribute).Place }

func (b block) values(attribute string) (values []string) {
	for _, value := range b.get(attribute).Values {
		values = append(values, strings.TrimSpace(value))
	}
	return values
}

func (b block) text(attribute string) string { return strings.Join(b.values(attribute), " ") }

func (b block) String() string {
	words := slices.Clone(pairs(b[0].Block))
	for i := 1; i < len(words); i += 2 {
		words[i] = strconv.Quote(words[i])
	}
	return strings.Join(words, " ")
}

// checkLimits finds limits that nothing can reach.
func (l *linter) checkLimits() {
	var everyones []block
	for b := range l.blocks("limits") {
		if len(b[0].Block) <= 2 && b.values("sources") == nil && b.values("clients") == nil && len(everyones) < maxCompared {
			everyones = append(everyones, b)
		}
	}
	for b := range l.blocks("limits") {
		for _, resource := range []string{"bytes_out", "requests_per_minute", "flows_per_minute", "open_flows", "distinct_names"} {
			most, _ := humanize.ParseBytes(b.text(resource)) // the policy has loaded
			if i := slices.IndexFunc(everyones, func(other block) bool {
				lower, _ := humanize.ParseBytes(other.text(resource))
				return lower > 0 && lower < most && other.text("window") == b.text("window")
			}); i >= 0 {
				l.report(idleLimit, b.at(resource), b.at(""), fmt.Sprintf("%s in %s is never reached: %s at %s is lower", resource, b, everyones[i], everyones[i].at(resource)),
					"lower it, or remove it")
			}
		}
		if path := b[0].Block; len(path) > 2 && b.values("requests_per_minute") != nil {
			if r := l.policy.Rule(path[1]); !r.Inspect && r.TCP && r.Ports.Contains(httpsPort) {
				l.report(idleLimit, b.at("requests_per_minute"), b.at(""), b.String()+" cannot count the requests inside TLS that is not inspected",
					"set inspect = true in a rule with these domains, or use flows_per_minute")
			}
		}
	}
}

// checkHostPorts finds services of the host that would act for the command, outside its sandbox.
func (l *linter) checkHostPorts() {
	powers := map[uint16]struct{ path, what string }{
		22: {what: "SSH"}, 1080: {what: "a SOCKS proxy"}, 3128: {what: "a proxy"},
		2375: {"/containers/create", "Docker, which runs anything as root"}, 9222: {"/json/new", "a browser's debugger"},
		11434: {"/api/pull", "Ollama's /api/pull, which calls any server that it is given"},
	}
	for _, port := range slices.Sorted(maps.Keys(powers)) {
		power := powers[port]
		d := l.policy.DecideHostPort(rules.Flow{Protocol: rules.TCP, Port: port, Method: http.MethodPost, Path: cmp.Or(power.path, "/")})
		for b := range l.blocks("host_port") {
			if label := append(slices.Clip(b[0].Block), strconv.Itoa(int(port)))[1]; d.Verdict == rules.Allow && d.Rule == "host_port."+label {
				l.report(hostPower, b.at(""), b.at(""), fmt.Sprintf("%s opens the usual port of %s, and so a way round the policy", b, power.what),
					"limit it with methods and paths, or remove it")
			}
		}
	}
}

// checkAlerts finds alerts that can be read on their way, or that nothing sets off.
func (l *linter) checkAlerts() {
	for b := range l.blocks("alert") {
		a := l.policy.Alerts()[slices.IndexFunc(l.policy.Alerts(), func(a rules.Alert) bool { return a.Name == b[0].Block[1] })]
		for attribute, to := range map[string]*url.URL{"webhook": a.Webhook, "syslog": a.Syslog} {
			if to != nil && slices.Contains([]string{"http", "udp", "tcp"}, to.Scheme) && !isLocal(to.Hostname()) {
				l.report(plainAlert, b.at(attribute), b.at(""), b.String()+" crosses the network in the clear, with the names and paths that clients used",
					`write "https://" for a webhook, or "tls://" for syslog`)
			}
		}
		if slices.Equal(a.On, []string{"ask"}) && !l.policy.Asks() {
			l.report(idleAlert, b.at("on"), b.at(""), b.String()+" is only for questions, and there is no ask rule", `add "kill" to on, or remove the block`)
		}
	}
}

func isLocal(host string) bool {
	a, _ := netip.ParseAddr(host)
	return a.IsLoopback() || strings.EqualFold(host, "localhost")
}

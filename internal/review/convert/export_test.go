package convert

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	networking "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"

	"postern/internal/net/address"
	"postern/internal/review/diff"
	"postern/rules"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func load(source string) *rules.Policy {
	return must(rules.Load(rules.Input{Texts: map[string][]byte{"p.hcl": []byte(source)}}))
}

func imported(t *testing.T, in Import, text string) (Result, error) {
	t.Helper()
	in.Path = filepath.Join(t.TempDir(), "input")
	if err := os.WriteFile(in.Path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return in.Do()
}

func some(r *rand.Rand, values ...string) string {
	var list []string
	for range 1 + r.IntN(3) {
		list = append(list, `"`+values[r.IntN(len(values))]+`"`)
	}
	return "[" + strings.Join(list, ", ") + "]"
}

// randomPolicy keeps to what a NetworkPolicy can say, unless it is wild.
func randomPolicy(r *rand.Rand, wild bool) string {
	cidrs := []string{"0.0.0.0/0", "10.0.0.0/8", "10.0.0.0/24", "10.0.0.4/30", "10.0.0.5", "192.0.2.0/24", "169.254.0.0/16", "126.0.0.0/7", "2001:db8::/32", "2001:db8::1"}
	if wild {
		cidrs = append(cidrs, "::/0", "64:ff9b::/96")
	}
	var text strings.Builder
	for n := range 1 + r.IntN(5) {
		verdict := []string{"allow", "allow", "allow", "deny", "kill", "ask"}[r.IntN(map[bool]int{false: 4, true: 6}[wild])]
		fmt.Fprintf(&text, "%s \"r%d\" {\n", verdict, n)
		if wild && r.IntN(6) == 0 {
			text.WriteString("domains = [\"a.example\"]\n" + []string{"", "methods = [\"GET\"]\n"}[r.IntN(2)*min(1, len(verdict)-3)] + "}\n")
			continue
		}
		fmt.Fprintf(&text, "cidrs = %s\n", some(r, cidrs...))
		if r.IntN(3) == 0 {
			fmt.Fprintf(&text, "except = %s\n", some(r, cidrs[2:]...))
		}
		if verdict == "allow" && r.IntN(6) == 0 {
			text.WriteString("ports = [\"50-80\"]\ndirect_dns = true\n")
		} else if !wild || r.IntN(2) == 0 {
			fmt.Fprintf(&text, "ports = %s\nprotocols = %s\n", some(r, "22", "53", "80", "443", "50-443", "1-65535"), some(r, "tcp", "udp"))
		}
		if wild && r.IntN(4) == 0 {
			fmt.Fprintf(&text, "sources = %s\n", some(r, "10.77.0.0/24", "10.77.0.5", "fd00::/64"))
		}
		text.WriteString("}\n")
	}
	return text.String()
}

func decode(t *testing.T, text []byte) (p networking.NetworkPolicy) {
	t.Helper()
	if err := yaml.UnmarshalStrict(text, &p); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return p
}

func TestNetworkPolicyImportsBackWithAnEmptyDiff(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		source := randomPolicy(r, false)
		exported := must(Export{Format: "k8s"}.Do(load(source))).Text
		decode(t, exported)
		back := must(imported(t, Import{Format: "k8s"}, string(exported))).Text
		if report := must(diff.Compare(load(source), load(string(back)))); !report.Empty() {
			t.Fatalf("%+v\nbetween:\n%s\nand:\n%s", report.Changes(3), source, back)
		}
	}
}

// region is one way through an export, as its own system reads it. An invalid CIDR or an empty protocol is no limit.
type region struct {
	from, to  netip.Prefix
	except    []netip.Prefix
	protocol  string
	low, high uint16
}

func admits(regions []region, f rules.Flow) bool {
	protocol := f.Protocol.String()
	return slices.ContainsFunc(regions, func(r region) bool {
		return r.low <= f.Port && f.Port <= r.high && (r.protocol == "" || r.protocol == protocol) &&
			(!r.from.IsValid() || r.from.Contains(f.Source)) && (!r.to.IsValid() || r.to.Contains(f.Address)) &&
			!slices.ContainsFunc(r.except, func(p netip.Prefix) bool { return p.Contains(f.Address) })
	})
}

func regionsOfNetworkPolicy(p networking.NetworkPolicy) (list []region) {
	for _, rule := range p.Spec.Egress {
		if len(rule.To) == 0 || len(rule.Ports) == 0 {
			return []region{{high: 65535}}
		}
		for _, peer := range rule.To {
			for _, port := range rule.Ports {
				list = append(list, region{
					to: netip.MustParsePrefix(peer.IPBlock.CIDR), except: prefixes(peer.IPBlock.Except...), protocol: strings.ToLower(string(*port.Protocol)),
					low: uint16(port.Port.IntVal), high: uint16(*cmp.Or(port.EndPort, &port.Port.IntVal)),
				})
			}
		}
	}
	return list
}

func regionsOfRuleset(text []byte) (list []region) {
	for line := range strings.SplitSeq(string(text), "\n") {
		if !strings.HasPrefix(line, "-A "+chain) || !strings.HasSuffix(line, "ACCEPT") || strings.Contains(line, "conntrack") {
			continue
		}
		r := region{high: 65535}
		for pair := range slices.Chunk(strings.Fields(line), 2) {
			switch value := pair[1]; pair[0] {
			case "-s":
				r.from = netip.MustParsePrefix(value)
			case "-d":
				r.to = netip.MustParsePrefix(value)
			case "-p":
				r.protocol = strings.TrimPrefix(value, "ipv6-")
			case "--dport":
				must(fmt.Sscanf(value+":"+value, "%d:%d", &r.low, &r.high))
			}
		}
		list = append(list, r)
	}
	return list
}

func probes() (flows []rules.Flow) {
	for a := range strings.FieldsSeq(`0.0.0.1 10.0.0.1 10.0.0.5 10.0.0.6 10.1.0.1 126.0.0.1 127.0.0.1 169.254.1.1 192.0.2.1 224.0.0.1 255.255.255.255
		::1 ::a00:5 ::ffff:0:a00:5 64:ff9b::a00:5 2001::f5ff:fffa 2002:a00:5::1 2001:db8::1 2001:db8::2 fe80::1 ff02::1`) {
		sources := map[bool]string{false: "10.77.0.5 10.77.0.6 10.78.0.1", true: "fd00::5 fd01::5"}[strings.Contains(a, ":")]
		for source := range strings.FieldsSeq(sources) {
			f := rules.Flow{Source: netip.MustParseAddr(source), Address: netip.MustParseAddr(a), Protocol: rules.ICMP}
			flows = append(flows, f)
			for _, f.Protocol = range []rules.Protocol{rules.TCP, rules.UDP} {
				for _, f.Port = range []uint16{22, 52, 53, 80, 443, 65535} {
					flows = append(flows, f)
				}
			}
		}
	}
	return flows
}

func TestExportsNeverWiden(t *testing.T) {
	if testing.Short() {
		t.Skip("it is among the slowest")
	}
	r, flows, name := rand.New(rand.NewPCG(2, 2)), probes(), must(rules.ParseName("a.example"))
	for range 80 {
		source := randomPolicy(r, true)
		policy := load(source)
		k8s := regionsOfNetworkPolicy(decode(t, must(Export{Format: "k8s"}.Do(policy)).Text))
		rulesets := map[bool][]region{
			true:  regionsOfRuleset(must(Export{Format: "iptables", Interface: "eth1"}.Do(policy)).Text),
			false: regionsOfRuleset(must(Export{Format: "ip6tables", Interface: "eth1"}.Do(policy)).Text),
		}
		for _, f := range flows {
			allowed := policy.Decide(f).Verdict == rules.Allow
			if stated := f; f.Protocol == rules.TCP && (f.Port == 80 || f.Port == 443) {
				stated.Name, stated.Method, stated.Path = name, "GET", "/"
				allowed = allowed && policy.Decide(stated).Verdict == rules.Allow
			}
			inner, _ := address.Embedded(f.Address)
			exact := !inner.IsValid()
			if got := admits(rulesets[f.Address.Is4()], f); got && !allowed || got != allowed && exact {
				t.Fatalf("iptables accepts %+v: %t, under:\n%s", f, got, source)
			}
			if admits(k8s, f) && !allowed {
				t.Fatalf("the NetworkPolicy admits %+v under:\n%s", f, source)
			}
		}
	}
}

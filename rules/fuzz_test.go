package rules

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/miekg/dns"
)

func FuzzHostHasOneSpelling(f *testing.F) {
	for _, seed := range []string{" Example.COM. ", "bücher.example", "a。b", "_x.r3---sn.test", "0x7f.1", "[::ffff:10.0.0.1]", "１０.0.0.1", "xn--a.test"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		name, a, err := ParseHost(text)
		if err != nil {
			return
		}
		spelled := name.String()
		if a.IsValid() {
			spelled = a.String()
		}
		if name.IsValid() == a.IsValid() || a.Is4In6() || a.Zone() != "" {
			t.Fatalf("got %q and %v", name, a)
		}
		variants := []string{spelled, strings.ToUpper(spelled), " " + spelled + "\t"}
		if name.IsValid() {
			variants = append(variants, spelled+".")
			wire := make([]byte, 255)
			_, err := dns.PackDomainName(spelled+".", wire, 0, nil, false)
			if back, _, _ := dns.UnpackDomainName(wire, 0); err != nil || back != spelled+"." || net.ParseIP(spelled) != nil {
				t.Errorf("%q is %q in a query, %v", spelled, back, err)
			}
		}
		for _, variant := range variants {
			if again, b, err := ParseHost(variant); again != name || b != a {
				t.Errorf("%q is %q %v, but %q is %q %v, %v", text, name, a, variant, again, b, err)
			}
		}
	})
}

func spellTarget(f Flow) string {
	host := f.Name.String()
	if f.Address.IsValid() {
		host = f.Address.String()
	}
	withPort := net.JoinHostPort(host, fmt.Sprint(f.Port))
	switch {
	case f.Protocol == 0:
		return "dns://" + host
	case f.Protocol == ICMP:
		return "icmp://" + host
	case f.Method == "":
		return f.Protocol.String() + "://" + withPort
	case f.Push:
		return f.Method + " https://" + withPort + f.Path + "?service=git-receive-pack"
	}
	return f.Method + " https://" + withPort + f.Path
}

func FuzzTargetSurvivesARoundTrip(f *testing.F) {
	for _, seed := range []string{"a.test:443", "udp://[::1]:53", "icmp://10.0.0.1", "dns://A.test.", "post https://u@a.test/a/../%7eb?service=git-receive-pack", "ssh://a.test/x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		flow, err := ParseTarget(text)
		if err != nil {
			return
		}
		if again, err := ParseTarget(spellTarget(flow)); err != nil || again != flow {
			t.Errorf("%+v became %+v, %v", flow, again, err)
		}
	})
}

// A text that both --allow and a target can read must mean the same to both.
func FuzzAllowAdmitsItsOwnTarget(f *testing.F) {
	for _, seed := range []string{"A.test.:443", "udp://10.0.0.1:123", "icmp://203.0.113.1", "[2001:db8::1]:22", "[::ffff:10.0.0.1]:22"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		flow, notTarget := ParseTarget(text)
		policy, notRule := Load(Input{Allow: []string{text}})
		if notTarget != nil || notRule != nil || flow.Port == 53 {
			return
		}
		other := Flow{Address: netip.MustParseAddr("203.0.113.9"), Port: flow.Port + 1, Protocol: TCP}
		if own, foreign := policy.Decide(flow), policy.Decide(other); own.Verdict != Allow || foreign.Verdict == Allow {
			t.Errorf("%+v gets %+v, and another flow %+v", flow, own, foreign)
		}
	})
}

// meaning is all that a policy says, without where it says it.
func meaning(p *Policy) string {
	var text strings.Builder
	o := p.Outline()
	for _, r := range slices.Concat(o.Rules, o.Inbound) {
		r.Place.Line, r.Place.Column, r.Entries = 0, 0, nil
		fmt.Fprintf(&text, "%+v\n", r)
	}
	for _, s := range o.Settings {
		fmt.Fprintf(&text, "%q %q %q\n", s.Block, s.Attribute, s.Values)
	}
	return text.String()
}

func FuzzPolicyLoadsOrSaysWhere(f *testing.F) {
	fixtures, _ := filepath.Glob("testdata/v1*.hcl")
	for _, path := range fixtures {
		source, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(source)
	}
	f.Add([]byte("locals { a = [1] }\nallow \"a\" {\ncidrs=[\"10.0.0.0/8\"]\nports=concat(local.a,[\"2-3\"])\n}"))
	f.Add([]byte("deny \"\\u001b\" { domains = [\"\\u001b\"] }"))
	place := regexp.MustCompile(`^p\.hcl:\d+`)
	f.Fuzz(func(t *testing.T, source []byte) {
		read := func(source []byte) (*Policy, error) { return Load(Input{Texts: map[string][]byte{"p.hcl": source}}) }
		policy, err := read(source)
		if err != nil {
			if !place.MatchString(err.Error()) || strings.ContainsFunc(err.Error(), func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
				t.Errorf("this has no place, or is not plain text: %q", err)
			}
			return
		}
		if formatted, err := read(hclwrite.Format(source)); err != nil {
			t.Errorf("it does not load when it is laid out: %v", err)
		} else if meaning(formatted) != meaning(policy) {
			t.Errorf("laid out, it means\n%s\nand not\n%s", meaning(formatted), meaning(policy))
		}
	})
}

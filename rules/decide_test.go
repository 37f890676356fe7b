package rules

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const v1Answers = `
	tcp 443 pay.example.com                          => allow allow_rule payments
	tcp 443 PAY.Example.com. 192.0.2.1               => allow allow_rule payments
	tcp 80 pay.example.com 192.0.2.1                 => kill no_rule kill_switch.on_unexpected_egress
	udp 443 pay.example.com 192.0.2.1                => deny quic
	tcp 443 a.b.cdn.example.com                      => allow allow_rule payments
	dns cdn.example.com                              => kill no_rule kill_switch.on_outbound_dns
	dns beta.cdn.example.com                         => kill no_rule kill_switch.on_outbound_dns
	dns xpay.example.com                             => kill no_rule kill_switch.on_outbound_dns
	dns metrics.cdn.example.com                      => deny deny_rule telemetry
	tcp 443 metrics.cdn.example.com                  => deny deny_rule telemetry
	tcp 445 10.10.11.5                               => allow allow_rule lab
	icmp 10.10.11.5                                  => allow allow_rule lab
	tcp 22 ::ffff:10.10.11.5                         => allow allow_rule lab
	tcp 22 10.0.0.7                                  => kill no_rule kill_switch.on_unexpected_egress
	tcp 88 10.10.0.10                                => kill kill_rule domain-controller
	gre 10.10.0.10                                   => kill kill_rule domain-controller
	tcp 88 10.10.0.10 from=10.77.0.1                 => kill kill_rule domain-controller
	dns pay.example.com 10.10.0.10                   => kill kill_rule domain-controller
	tcp 8100 wiki.corp.example 10.20.0.1 from=10.77.0.1 => allow allow_rule wiki
	dns wiki.corp.example 10.21.0.1 from=10.77.0.1   => deny outside_resolves_to wiki
	dns wiki.corp.example 192.0.2.1 from=10.77.0.1   => deny outside_resolves_to wiki
	dns wiki.corp.example                            => kill no_rule kill_switch.on_outbound_dns
	dns lab.internal                                 => allow zone lab.internal
	dns x.lab.internal 172.16.0.1                    => allow zone lab.internal
	dns 7.0.0.10.in-addr.arpa                        => allow local
	dns localhost                                    => allow local
	udp 53 10.10.11.2                                => deny dns_port
	udp 53 10.10.0.10                                => deny dns_port
	udp 53 192.0.2.53                                => allow allow_rule resolver
	tcp 53 192.0.2.53                                => deny dns_port
	udp 5353 224.0.0.251                             => deny link_local
	udp 67 255.255.255.255                           => deny link_local
	icmp fe80::1                                     => deny link_local
	tcp 80 169.254.169.254                           => kill no_rule kill_switch.on_unexpected_egress`

func TestVersion1ReadsTheSameHoweverItWasSaved(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.hcl")
	if err != nil {
		t.Fatal(err)
	}
	clean := string(data)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, source := range map[string]string{
		"clean":            clean,
		"BOM":              "\ufeff" + clean,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":           utf16,
		"no final newline": strings.TrimSpace(clean),
		"stray spaces":     strings.NewReplacer(`["`, "[\" \u00a0", `"]`, ` "]`, "\n", " \t\n").Replace(clean),
		"letter case":      strings.NewReplacer("example.com", "Example.COM.", `"udp"`, `"UDP"`, "[443]", `["443"]`).Replace(clean),
	} {
		t.Run(name, func(t *testing.T) {
			p := mustLoad(t, source, Input{})
			expect(t, p, v1Answers)
			want := Sandbox{
				Home: "~/.local/share/agent-home", Read: []string{"~/.gitconfig"}, Write: []string{"~/.cache/agent"},
				Hide: []string{".env"}, Sockets: []string{}, Pass: []string{"CI", "MY_APP_*"},
			}
			if !reflect.DeepEqual(p.Sandbox(), want) {
				t.Errorf("sandbox settings: got %+v", p.Sandbox())
			}
		})
	}
}

func TestEmptyPolicyRefusesEverything(t *testing.T) {
	for _, p := range []*Policy{new(Policy), mustLoad(t, "", Input{})} {
		expect(t, p, `
			tcp 443 192.0.2.1 => deny no_rule
			tcp 443 a.example => deny no_rule
			dns a.example     => deny no_rule
			dns               => deny no_rule`)
	}
}

func TestNamesLeadOnlyToPublicAddresses(t *testing.T) {
	p := mustLoad(t, `allow "all" { domains = ["*"] }`, Input{})
	for _, a := range strings.Fields(`10.0.0.1 172.31.0.1 192.168.0.1 127.0.0.1 169.254.169.254 100.100.100.200 0.0.0.0
		0.1.2.3 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1
		64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:a00:1:: 2001:0:1:2:3:4:f5ff:fffe ::ffff:0:7f00:1`) {
		expect(t, p, "tcp 443 a.example "+a+" => deny private_address all\ndns a.example "+a+" => deny private_address all")
	}
	for _, a := range strings.Fields("192.0.2.1 198.51.100.1 203.0.113.1 100.128.0.1 172.32.0.1 2001:db8::1 64:ff9b::c000:201") {
		expect(t, p, "tcp 443 a.example "+a+" => allow allow_rule all")
	}
	expect(t, p, `
		tcp 443 a.example 192.0.2.1 own      => deny private_address all
		tcp 443 a.example 192.0.2.1 unpinned => deny name_mismatch all`)
}

func TestGuardedAddressesOpenOnlyToACIDRInsideThem(t *testing.T) {
	expect(t, mustLoad(t, `
		allow "world" { cidrs = ["0.0.0.0/0", "::/0"] }
		allow "x" { cidrs = ["169.254.7.0/24", "10.1.1.1"] }
		allow "y" {
		  domains     = ["a.example"]
		  resolves_to = ["0.0.0.0/0", "127.0.0.9"]
		}
		deny "z" { cidrs = ["192.0.2.9"] }`, Input{}), `
		tcp 80 10.0.0.1                  => allow allow_rule world
		tcp 80 127.0.0.1                 => deny guarded_address world
		tcp 80 0.0.0.0                   => deny guarded_address world
		tcp 80 ::                        => deny guarded_address world
		tcp 80 ::1                       => deny guarded_address world
		tcp 80 169.254.169.254           => deny guarded_address world
		tcp 80 64:ff9b::169.254.169.254  => deny guarded_address world
		tcp 80 169.254.7.7               => allow allow_rule x
		tcp 80 10.1.1.2 own              => deny guarded_address world
		tcp 80 10.1.1.1 own              => allow allow_rule x
		tcp 80 a.example 127.0.0.1       => deny guarded_address world
		tcp 80 a.example 127.0.0.9       => allow allow_rule y
		tcp 80 64:ff9b::192.0.2.9        => deny deny_rule z`)
}

func TestEveryCloudsMetadataOpensOnlyToItsOwnAddress(t *testing.T) {
	wide := mustLoad(t, `
		allow "world" { cidrs = ["0.0.0.0/0", "::/0", "100.64.0.0/10", "fc00::/7"] }
		allow "all" { domains = ["*"] }
		allow "any" {
		  domains     = ["b.example"]
		  resolves_to = ["0.0.0.0/0", "::/0"]
		}`, Input{})
	for a := range strings.FieldsSeq(`fd00:ec2::254 fd00:ec2::23 100.100.100.200 168.63.129.16 192.0.0.192 fd20:ce::254 fd00:c1::a9fe:a9fe
		fd00:42::42 fd00:a9fe:a9fe::1 64:ff9b::168.63.129.16 64:ff9b::100.100.100.200`) {
		expect(t, wide, "tcp 80 "+a+" => deny guarded_address world\ndns a.example "+a+" => deny private_address all\ndns b.example "+a+" => deny private_address all")
		expect(t, mustLoad(t, `allow "it" { cidrs = ["`+a+`"] }`, Input{}), "tcp 80 "+a+" => allow allow_rule it")
	}
	expect(t, wide, "tcp 80 168.63.129.17 => allow allow_rule world\ntcp 80 fd00:ec2::255 => allow allow_rule world")
}

func TestExceptHoldsForAnAddressInsideAnother(t *testing.T) {
	p := mustLoad(t, `allow "world" {
		cidrs  = ["0.0.0.0/0", "::/0"]
		except = ["198.51.100.66"]
	}`, Input{})
	for a := range strings.FieldsSeq("198.51.100.66 ::ffff:198.51.100.66 64:ff9b::198.51.100.66 ::198.51.100.66 2002:c633:6442::1 2001:0:1:2:3:4:39cc:9bbd") {
		expect(t, p, "tcp 80 "+a+" => deny no_rule")
	}
	expect(t, p, "tcp 80 64:ff9b::198.51.100.67 => allow allow_rule world")
}

func TestDefaultsAndLimitedRefusals(t *testing.T) {
	expect(t, mustLoad(t, `
		allow "web" { domains = ["*.example", "bücher.test"] }
		allow "ssh" {
		  cidrs = ["10.0.0.0/24"]
		  ports = [22]
		}
		allow "ping" {
		  domains   = ["ping.test"]
		  protocols = ["icmp"]
		}
		deny "plain" {
		  domains = ["b.example"]
		  ports   = [80]
		}`, Input{}), `
		tcp 80 a.example             => allow allow_rule web
		tcp 22 a.example             => deny no_rule
		udp 80 a.example             => deny no_rule
		tcp 443 xn--bcher-kva.test   => allow allow_rule web
		udp 22 10.0.0.1              => deny no_rule
		icmp 10.0.0.1                => deny no_rule
		icmp ping.test 192.0.2.1     => allow allow_rule ping
		dns b.example                => allow allow_rule web
		udp 80 b.example             => deny deny_rule plain
		tcp 443 b.example            => allow allow_rule web
		dns a.example 10.0.0.1       => allow allow_rule web
		tcp 22 a.example 10.0.0.1    => allow allow_rule ssh
		tcp 443 a.example 10.0.0.1   => deny private_address web`)
}

func TestScopeOnlyNarrows(t *testing.T) {
	const source = `
		allow "lab" { cidrs = ["10.0.0.0/8"] }
		allow "web" { domains = ["a.example"] }
		kill_switch { on_unexpected_egress = true }`
	expect(t, mustLoad(t, source, Input{Scope: []string{"10.10.11.0/24", "172.16.0.0/12"}}), `
		tcp 22 10.10.11.5           => allow allow_rule lab
		tcp 22 10.10.12.5           => kill out_of_scope kill_switch.on_unexpected_egress
		tcp 22 172.16.0.1           => kill no_rule kill_switch.on_unexpected_egress
		dns a.example               => allow allow_rule web
		tcp 443 a.example 192.0.2.1 => kill out_of_scope kill_switch.on_unexpected_egress`)
	expect(t, mustLoad(t, source, Input{Scope: []string{"172.16.0.0/12"}}), "dns a.example => deny out_of_scope web")
	expect(t, mustLoad(t, source, Input{Scope: []string{"172.0.0.0/8"}}), "dns a.example => allow allow_rule web")
}

func TestDryRunNeverDisarmsAnotherBlock(t *testing.T) {
	const trial = `
		kill "dc" { cidrs = ["10.0.0.1"] }
		kill_switch "a-trial" {
		  on_outbound_dns      = true
		  on_unexpected_egress = true
		  dry_run              = true
		}
	`
	expect(t, mustLoad(t, trial, Input{}), `
		dns a.example   => kill no_rule kill_switch.a-trial.on_outbound_dns dry
		tcp 22 10.0.0.1 => kill kill_rule dc dry`)
	expect(t, mustLoad(t, trial+`kill_switch "live" { on_outbound_dns = true }`, Input{}), `
		dns a.example     => kill no_rule kill_switch.live.on_outbound_dns
		tcp 443 a.example => kill no_rule kill_switch.live.on_outbound_dns
		tcp 22 10.0.0.2   => kill no_rule kill_switch.a-trial.on_unexpected_egress dry
		tcp 22 10.0.0.1   => kill kill_rule dc`)
}

func TestReverseLookupsTripNothing(t *testing.T) {
	expect(t, mustLoad(t, `
		kill "all" { domains = ["*"] }
		dns {
		  zone "10.in-addr.arpa" { upstreams = ["10.0.0.2"] }
		}`, Input{}), `
		dns 1.2.0.192.in-addr.arpa => allow local
		dns 1.0.0.10.in-addr.arpa  => deny kill_rule all`)
}

func TestServiceLookupsOfAnAllowedNameTripNothing(t *testing.T) {
	expect(t, mustLoad(t, `
		allow "web" { domains = ["a.example", "*.b.example"] }
		kill "named" { domains = ["_80._https.a.example"] }
		kill_switch { on_outbound_dns = true }`, Input{}), `
		dns _http._tcp.a.example            => deny service_lookup
		dns _https._tcp.a.example           => deny service_lookup
		dns _8443._https.a.example          => deny service_lookup
		dns _http._tcp.x.b.example          => allow allow_rule web
		dns _80._https.a.example            => kill kill_rule named
		dns _http._tcp.c.example            => kill no_rule kill_switch.on_outbound_dns
		dns _data._tcp.a.example            => kill no_rule kill_switch.on_outbound_dns
		dns _123456._https.a.example        => kill no_rule kill_switch.on_outbound_dns
		dns _http._tcp._http._tcp.a.example => kill no_rule kill_switch.on_outbound_dns
		dns _http._tcp                      => kill no_rule kill_switch.on_outbound_dns`)
}

func TestAllowFlag(t *testing.T) {
	expect(t, mustLoad(t, "", Input{Allow: []string{
		"A.example", "*.b.example:8443", "10.10.11.0/24", "10.0.0.5:22", "[2001:db8::1]:20-21", "2001:db8:1::/48",
		"udp://10.0.1.0/24:123", "icmp://10.0.0.9",
	}}), `
		tcp 443 a.example     => allow allow_rule --allow A.example
		tcp 8443 x.b.example  => allow allow_rule --allow *.b.example:8443
		tcp 443 x.b.example   => deny no_rule
		udp 9 10.10.11.1      => allow allow_rule --allow 10.10.11.0/24
		tcp 22 10.0.0.5       => allow allow_rule --allow 10.0.0.5:22
		tcp 23 10.0.0.5       => deny no_rule
		tcp 21 2001:db8::1    => allow allow_rule --allow [2001:db8::1]:20-21
		icmp 2001:db8:1::1    => allow allow_rule --allow 2001:db8:1::/48
		udp 123 10.0.1.1      => allow allow_rule --allow udp://10.0.1.0/24:123
		tcp 123 10.0.1.1      => deny no_rule
		icmp 10.0.0.9         => allow allow_rule --allow icmp://10.0.0.9
		tcp 1 10.0.0.9        => deny no_rule`)
	for _, target := range []string{"", "https://a.example/x", "a.example:0", "a.example:", "10.0.0.1/24", "icmp://10.0.0.1:7", "[::1", "a b"} {
		if _, err := Load(Input{Allow: []string{target}}); err == nil {
			t.Errorf("--allow %q was accepted", target)
		}
	}
}

func TestHostsHaveOneSpelling(t *testing.T) {
	for text, want := range map[string]string{
		"Example.COM.": "example.com", "BÜCHER.example。": "xn--bcher-kva.example", "_srv._tcp.a.example": "_srv._tcp.a.example",
		"r3---sn-x.ü.example": "r3---sn-x.xn--tda.example", "[2001:DB8::1]": "2001:db8::1", "[::ffff:192.0.2.1]": "192.0.2.1", "1.example": "1.example",
	} {
		name, a, err := ParseHost(text)
		if err != nil || name.String() != want && a.String() != want {
			t.Errorf("%q: got %q, %v, %v; want %q", text, name, a, err, want)
		}
	}
	for _, text := range []string{
		"", ".", "a..example", "a.example..", "2130706433", "0x7f000001", "127.1", "0177.0.0.1", "192.0.2.1.", "１２７.０.０.１", "[a.example]",
		"[192.0.2.1]", "fe80::1%eth0", `x\.a.example`, "a.example\x00.b", "a@b.example", "a／b.example", "\xff.example",
		strings.Repeat("a", 64) + ".example", strings.Repeat("a.", 127) + "example",
	} {
		if name, a, err := ParseHost(text); err == nil {
			t.Errorf("%q was read as %q, %v", text, name, a)
		}
	}
}

package lint

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
	"golang.org/x/net/publicsuffix"

	"postern/internal/lang/outline"
	"postern/internal/net/address"
)

// A CIDR with public addresses is wide if it is shorter than this.
const wideIPv4, wideIPv6 = 16, 32

// checkBreadth finds the entries of allow rules that open more than one party's servers.
func (l *linter) checkBreadth() {
	for _, r := range l.rules {
		for i := 0; r.strength == allow && i < len(r.entries); i++ {
			switch e := &r.entries[i]; {
			case e.flaw == shadowed:
			case isWide(e.cidr):
				l.reportEntry(wideCIDR, e, "opens a large part of the internet, whoever runs a server there", "list the servers by name in domains, or narrow the CIDR")
			case e.name.Below && e.name.Name == "":
				l.reportEntry(anyName, e, "lets every name be looked up, so data can leave inside a lookup", "list the names that are needed, or make this an ask rule")
			default:
				if id, holders := otherHolders(e.name); id != "" {
					l.reportEntry(id, e, "covers "+holders, fmt.Sprintf("list your own names, such as %q", "yours."+e.name.Name))
				}
			}
		}
	}
}

func isWide(cidr netip.Prefix) bool {
	if !cidr.IsValid() || cidr.Addr().Is4() && cidr.Bits() >= wideIPv4 || cidr.Bits() >= wideIPv6 {
		return false
	}
	// Each range that is not public is a CIDR, so a wider one shows at one of its ends or by its length.
	first, last := address.Classify(cidr.Addr(), false), address.Classify(netipx.PrefixLastIP(cidr), false)
	return first.Public || last.Public || cidr.Bits() < 4
}

// otherHolders says who besides one owner can hold a name under a wildcard, if anyone can.
func otherHolders(p outline.Pattern) (id ID, holders string) {
	if !p.Below {
		return "", ""
	}
	// These are not on the public suffix list themselves, but what they rent out lies below them.
	hostingDomains := []string{
		"amazonaws.com", "on.aws", "windows.net", "azure.com", "googleusercontent.com", "aliyuncs.com",
		"cloudflarestorage.com", "backblazeb2.com", "wasabisys.com", "oraclecloud.com", "sharepoint.com", "wordpress.com", "fastly.net",
	}
	switch suffix, icann := publicsuffix.PublicSuffix("x." + p.Name); {
	case len(suffix) >= len(p.Name) && icann:
		return publicSuffix, "names that anyone can register"
	case len(suffix) >= len(p.Name) && strings.Contains(p.Name, "."), slices.Contains(hostingDomains, p.Name):
		return sharedHosting, "every customer of a hosting service"
	}
	return "", ""
}

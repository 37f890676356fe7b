package rules

import (
	"net/netip"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"

	"postern/internal/net/address"
	"postern/rules/internal/syntax"
)

const (
	maxName  = 253
	maxLabel = 63
)

// Name is a domain name in its one spelling: lower case, punycode and no final
// dot. The zero Name is no name.
type Name struct{ text string }

// String gives the name's spelling.
func (n Name) String() string { return n.text }

// IsValid reports whether there is a name.
func (n Name) IsValid() bool { return n.text != "" }

// ParseName normalises a domain name. It refuses anything that some resolver
// would take for an address, such as 2130706433 or 0x7f.1.
func ParseName(text string) (Name, error) {
	name := strings.TrimSpace(text)
	if len(name) > 4*maxName {
		return Name{}, syntax.Wrong(text, "is too long for a name", "keep it to 253 characters")
	}
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		// Real hosts use underscores and labels like r3---sn-x, which idna.Lookup refuses.
		profile := idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))
		var err error
		name, err = profile.ToASCII(name)
		if err != nil || !utf8.ValidString(text) {
			return Name{}, syntax.Wrong(text, "is not a valid international name", "write it in punycode (xn--...)")
		}
	}
	name = strings.TrimSuffix(strings.ToLower(name), ".")
	if len(name) > maxName {
		return Name{}, syntax.Wrong(text, "is too long for a name", "keep it to 253 characters")
	}
	var last string
	for last = range strings.SplitSeq(name, ".") {
		switch {
		case last == "":
			return Name{}, syntax.Wrong(text, "has an empty label", "write a name such as example.com")
		case len(last) > maxLabel:
			return Name{}, syntax.Wrong(text, "has a label that is too long", "keep each label to 63 characters")
		case strings.ContainsFunc(last, outsideLabel):
			return Name{}, syntax.Wrong(text, "is not a domain name", "use only letters, digits, hyphens, underscores and dots, and one name for each entry")
		}
	}
	if isNumber(last) {
		return Name{}, syntax.Wrong(text, "is neither a name nor an address", "write an address as four decimal numbers without leading zeros")
	}
	return Name{name}, nil
}

func outsideLabel(r rune) bool {
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

func isNumber(label string) bool {
	if digits, hex := strings.CutPrefix(label, "0x"); hex {
		return strings.Trim(digits, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}

// ParseHost reads the host of a URL, a Host header or a TLS server name, and
// returns either a name or an address.
func ParseHost(text string) (Name, netip.Addr, error) {
	host := strings.TrimSpace(text)
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") && strings.Contains(host, ":") {
		host = host[1 : len(host)-1]
	}
	if a, err := netip.ParseAddr(host); err == nil && a.Zone() == "" {
		return Name{}, address.Canonical(a), nil
	}
	name, err := ParseName(text)
	return name, netip.Addr{}, err
}

// parent drops the first label. The parent of a single label is the root, "".
func parent(name string) string {
	if dot := strings.IndexByte(name, '.'); dot >= 0 {
		return name[dot+1:]
	}
	return ""
}

// serviceHost gives the host of a name that web clients look up unasked, and do without:
// apt's _http._tcp.HOST and _https._tcp.HOST, and a browser's _PORT._https.HOST. For any other it gives no name.
func (n Name) serviceHost() Name {
	first, rest, _ := strings.Cut(n.text, ".")
	second, host, _ := strings.Cut(rest, ".")
	port, marked := strings.CutPrefix(first, "_")
	isPort := marked && port != "" && len(port) <= len("65535") && strings.Trim(port, "0123456789") == ""
	if second == "_tcp" && (first == "_http" || first == "_https") || second == "_https" && isPort {
		return Name{host}
	}
	return Name{}
}

// within reports whether n is the given name or lies below it.
func (n Name) within(top string) bool {
	rest, ok := strings.CutSuffix(n.text, top)
	return ok && (rest == "" || rest[len(rest)-1] == '.')
}

package reason

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"postern/internal/net/address"
	"postern/rules"
)

// maxLabel leaves room for a port and a protocol within what a rule's name may be.
const maxLabel = 90

// AsRule writes the allow rule for one flow, whose name may lead to leads. Names and addresses hold nothing that HCL would need escaped.
func AsRule(f rules.Flow, leads []netip.Prefix) string {
	label, lines, width := cmp.Or(f.Name.String(), f.Address.String()), [][2]string{}, 0
	add := func(attribute, value string) {
		lines, width = append(lines, [2]string{attribute, value}), max(width, len(attribute))
	}
	if f.Name.IsValid() {
		add("domains", fmt.Sprintf("[%q]", f.Name))
	} else {
		add("cidrs", fmt.Sprintf("[%q]", f.Address))
	}
	if leadsInside(f) {
		add("resolves_to", fmt.Sprintf("[%q]", f.Address))
	} else if leads != nil {
		add("resolves_to", strings.ReplaceAll(fmt.Sprintf("%q", leads), " ", ", "))
	}
	label = label[max(0, len(label)-maxLabel):]
	if f.Port != 0 && f.Protocol != rules.ICMP {
		label += fmt.Sprint(":", f.Port)
		add("ports", fmt.Sprintf("[%d]", f.Port))
	}
	if f.Protocol != rules.TCP && f.Protocol != 0 {
		label = f.Protocol.String() + "://" + label
		add("protocols", fmt.Sprintf("[%q]", f.Protocol))
	}
	if f.Source.IsValid() {
		add("sources", fmt.Sprintf("[%q]", f.Source))
	}
	text := fmt.Sprintf("allow %q {\n", label)
	for _, line := range lines {
		text += fmt.Sprintf("  %-*s = %s\n", width, line[0], line[1])
	}
	return text + "}\n"
}

// leadsInside is true of a name with an address that only resolves_to lets it lead to.
func leadsInside(f rules.Flow) bool {
	return f.Name.IsValid() && f.Address.IsValid() && !address.Classify(f.Address, f.Own).Public
}

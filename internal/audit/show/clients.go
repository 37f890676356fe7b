package show

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"postern/internal/audit"
	"postern/internal/reason"
)

// clients finds sessions by all that postern ctl takes for them: an identifier, a name, a hardware address or an address.
type clients struct {
	ids, macs []string
	addresses []netip.Addr
	// found holds the sessions that a record has tied to one of those addresses.
	found map[string]bool
}

func newClients(texts []string) *clients {
	c := &clients{found: map[string]bool{}}
	for _, text := range texts {
		text = strings.TrimSpace(text)
		if a, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
			c.addresses, text = append(c.addresses, a.Unmap()), a.Unmap().String()
		} else if mac, err := net.ParseMAC(text); err == nil {
			c.macs, c.ids = append(c.macs, mac.String()), append(c.ids, mac.String())
		}
		c.ids = append(c.ids, text)
	}
	return c
}

func (c *clients) matches(r audit.Record) bool {
	if slices.Contains(c.macs, r.Told().MAC) || slices.Contains(c.addresses, r.Source) && isFromItsClient(r) {
		c.found[r.Session] = true
	}
	return c.found[r.Session] || slices.ContainsFunc(c.ids, func(id string) bool { return strings.EqualFold(id, r.Session) })
}

// isFromItsClient is false where the source is forged, or the record is in the gateway's own session.
func isFromItsClient(r audit.Record) bool {
	return !r.Inbound && !slices.Contains([]string{string(reason.Spoofed), string(reason.Stray), string(reason.UnknownClient), string(reason.Limit), string(reason.Malformed)}, r.Reason)
}

// Prepare reads the logs once if the filter must find out who had an address, so that it takes
// that client's earlier records too. A pipe cannot be read twice, and is matched from there on.
func (f Filter) Prepare(paths []string) {
	if f.clients == nil || f.clients.addresses == nil {
		return
	}
	for _, path := range paths {
		if isPipe(path) {
			continue
		}
		for line := range audit.Lines(path, nil) { // the second reading has the errors
			if record, err := line.Record(); err == nil {
				f.clients.matches(record)
			}
		}
	}
}

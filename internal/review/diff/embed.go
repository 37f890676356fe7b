package diff

import (
	"net/netip"

	"go4.org/netipx"

	"postern/internal/net/address"
)

// isTeredo reports whether a holds its IPv4 address inverted, after bits that are free.
func isTeredo(a netip.Addr) bool {
	b := a.As16()
	return [4]byte(b[:4]) == [4]byte{0x20, 0x01, 0, 0}
}

// stretches gives parts of a range that each embed one run of IPv4 addresses,
// and together all that the range does. Teredo begins anew with each /96, so two are enough.
func stretches(r netipx.IPRange) []netipx.IPRange {
	end := func(a netip.Addr) netip.Addr {
		if last := netipx.PrefixLastIP(netip.PrefixFrom(a, 96).Masked()); last.Less(r.To()) {
			return last
		}
		return r.To()
	}
	first := end(r.From())
	if !isTeredo(r.From()) || first == r.To() {
		return []netipx.IPRange{r}
	}
	return []netipx.IPRange{netipx.IPRangeFrom(r.From(), first), netipx.IPRangeFrom(first.Next(), end(first.Next()))}
}

func innerRange(stretch netipx.IPRange) netipx.IPRange {
	from, _ := address.Embedded(stretch.From())
	to, _ := address.Embedded(stretch.To())
	if to.Less(from) {
		from, to = to, from
	}
	return netipx.IPRangeFrom(from, to)
}

// embed gives the first address, from start on, that embeds inner.
func embed(start, inner netip.Addr) netip.Addr {
	held, offset := address.Embedded(start)
	if held == inner {
		return start
	}
	b := start.As16()
	clear(b[offset/8:])
	for i, octet := range inner.As4() {
		if isTeredo(start) {
			octet = ^octet
		}
		b[offset/8+i] = octet
	}
	return netip.AddrFrom16(b)
}

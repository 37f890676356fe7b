// Package address says what kind of place an IP address is. It sends no packet.
package address

import (
	"net/netip"
	"slices"
)

// Metadata holds the addresses outside the link-local ranges at which a cloud gives a machine its credentials.
var Metadata = []netip.Prefix{
	netip.MustParsePrefix("100.100.100.200/32"),     // Alibaba Cloud
	netip.MustParsePrefix("168.63.129.16/32"),       // Azure
	netip.MustParsePrefix("192.0.0.192/32"),         // Oracle Cloud
	netip.MustParsePrefix("fd00:42::42/128"),        // Scaleway
	netip.MustParsePrefix("fd00:c1::a9fe:a9fe/128"), // Oracle Cloud
	netip.MustParsePrefix("fd00:ec2::23/128"),       // Amazon's EKS
	netip.MustParsePrefix("fd00:ec2::254/128"),      // Amazon's EC2
	netip.MustParsePrefix("fd00:a9fe:a9fe::1/128"),  // Linode
	netip.MustParsePrefix("fd20:ce::254/128"),       // Google Cloud
}

// Canonical gives the one spelling of a: IPv4 is never mapped, and there is no zone.
func Canonical(a netip.Addr) netip.Addr {
	if a.Is4() {
		return a
	}
	return a.Unmap().WithZone("")
}

// CanonicalPort is Canonical for an address with a port.
func CanonicalPort(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(Canonical(a.Addr()), a.Port())
}

// Class is what the policy needs to know about an address.
type Class struct {
	// Public is whether a name may lead here without resolves_to.
	Public bool
	// MinBits is the length of the widest CIDR that can open the address.
	MinBits int
}

// Classify sorts a canonical address. own says that it belongs to this machine.
func Classify(a netip.Addr, own bool) Class {
	class := classify(a)
	if inner, offset := Embedded(a); inner.IsValid() {
		class = classify(inner)
		if class.MinBits > 0 {
			class.MinBits += offset
		}
	}
	if own && class.MinBits == 0 {
		return Class{MinBits: a.BitLen()}
	}
	return class
}

func classify(a netip.Addr) Class {
	if slices.Contains(Metadata, netip.PrefixFrom(a, a.BitLen())) {
		return Class{MinBits: a.BitLen()}
	}
	b := a.As16()
	if a.Is4() {
		switch {
		case b[12] == 0, a.IsLoopback():
			return Class{MinBits: 8}
		case a.IsLinkLocalUnicast():
			return Class{MinBits: 16}
		case a.IsMulticast():
			return Class{MinBits: 4}
		case IsGroup(a):
			return Class{MinBits: 32}
		}
		carrierNAT := b[12] == 100 && b[13]&0xc0 == 64
		return Class{Public: !a.IsPrivate() && !carrierNAT}
	}
	switch {
	case a.IsUnspecified(), a.IsLoopback():
		return Class{MinBits: 128}
	case a.IsLinkLocalUnicast():
		return Class{MinBits: 10}
	case a.IsMulticast():
		return Class{MinBits: 8}
	}
	siteLocal := b[0] == 0xfe && b[1]&0xc0 == 0xc0
	localNAT64 := string(b[:6]) == "\x00\x64\xff\x9b\x00\x01"
	return Class{Public: !a.IsPrivate() && !siteLocal && !localNAT64}
}

// IsGroup reports whether a is a multicast address or the broadcast address.
func IsGroup(a netip.Addr) bool {
	return a.IsMulticast() || a == netip.AddrFrom4([4]byte{255, 255, 255, 255})
}

// Embedded returns the IPv4 address that a translator or tunnel would deliver
// a's packets to, and the bit of a at which it starts. It is invalid if a has none.
func Embedded(a netip.Addr) (inner netip.Addr, offset int) {
	if !a.Is6() || a.IsUnspecified() || a.IsLoopback() {
		return netip.Addr{}, 0
	}
	b := a.As16()
	switch string(b[:12]) {
	case "\x00\x64\xff\x9b\x00\x00\x00\x00\x00\x00\x00\x00", // NAT64
		"\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00", // IPv4-compatible
		"\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff\x00\x00": // IPv4-translated
		return netip.AddrFrom4([4]byte(b[12:])), 96
	}
	switch {
	case b[0] == 0x20 && b[1] == 0x02: // 6to4
		return netip.AddrFrom4([4]byte(b[2:6])), 16
	case string(b[:4]) == "\x20\x01\x00\x00": // Teredo
		return netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}), 96
	}
	return netip.Addr{}, 0
}

// HasPublic reports whether a CIDR holds a public address. Every range that is
// not public is itself a CIDR with public neighbours, so a few probes tell.
func HasPublic(prefix netip.Prefix) bool {
	bytes := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); ; bit++ {
		if a, _ := netip.AddrFromSlice(bytes); Classify(a, false).Public {
			return true
		}
		if bit == prefix.Addr().BitLen() {
			return false
		}
		bytes = prefix.Addr().AsSlice()
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
}

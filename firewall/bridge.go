package firewall

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"postern/internal/net/packet"
)

// On a bridge, br_netfilter shows the rules every frame before the bridge has decided where it goes.
// The socket that TPROXY picks there is forgotten on the way up, so the listeners are reached by DNAT.

// eachBridge adds rules for each interface that is such a bridge.
func (g Segment) eachBridge(add func(in string, mac [6]byte)) {
	for _, name := range g.Interfaces {
		if mac, isBridge := g.bridges[name]; isBridge {
			add("-i "+name, mac)
		}
	}
}

// forAnother matches the frames that are not addressed to a hardware address. No other match sees that field.
func forAnother(mac [6]byte) string {
	const linkLayer, loadWord, loadHalf, jumpIfEqual, result = 0xffe00000, 32, 40, 21, 6
	return fmt.Sprintf(`-m bpf --bytecode "6,%d 0 0 %d,%d 0 3 %d,%d 0 0 %d,%d 0 1 %d,%d 0 0 0,%d 0 0 1"`,
		loadWord, uint32(linkLayer), jumpIfEqual, binary.BigEndian.Uint32(mac[:]),
		loadHalf, uint32(linkLayer+4), jumpIfEqual, binary.BigEndian.Uint16(mac[4:]), result, result)
}

// translate does for a bridge what the divert chain does for other interfaces.
func (g Segment) translate(s *script) {
	g.eachBridge(func(in string, _ [6]byte) {
		to := func(match string, port uint16) {
			s.rule(preroutingChain, in, match, labelled(packet.Deliver), "-j DNAT --to-destination", netip.AddrPortFrom(g.Address, port).String())
		}
		to("-p udp --dport 53", 53)
		to("-p tcp --dport 53", g.ResolverPort)
		to("-p tcp", g.RelayPort)
	})
}

// leaveBridged leaves alone what only passes from one port of a bridge to another, as a switch would.
func (g Segment) leaveBridged(s *script) {
	g.eachBridge(func(in string, _ [6]byte) { s.rule(forwardChain, in, "-m physdev --physdev-is-bridged -j RETURN") })
}

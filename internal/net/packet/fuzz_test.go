package packet

import (
	"bytes"
	"encoding/hex"
	"net"
	"net/netip"
	"testing"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// naiveOpening gives the flow that a packet opens, with x/net reading the IP header.
func naiveOpening(data []byte) (flow Packet, ok bool) {
	defer func() { ok = recover() == nil && ok }() // the data ended too soon
	data = data[:len(data):len(data)]
	var from, to net.IP
	var body []byte
	var protocol, icmp, echo int
	switch data[0] >> 4 {
	case 4:
		h, err := ipv4.ParseHeader(data)
		if err != nil || h.Len < ipv4.HeaderLen || data[6]&0x1f != 0 || data[7] != 0 {
			return flow, false
		}
		from, to, protocol, body, icmp, echo = h.Src.To4(), h.Dst.To4(), h.Protocol, data[h.Len:], 1, 8
	case 6:
		h, err := ipv6.ParseHeader(data)
		if err != nil || h.Src.To4() != nil || h.Dst.To4() != nil {
			return flow, false
		}
		from, to, protocol, body, icmp, echo = h.Src, h.Dst, h.NextHeader, data[ipv6.HeaderLen:], 58, 128
		for protocol == 0 || protocol == 43 || protocol == 60 {
			protocol, body = int(body[0]), body[8+8*int(body[1]):]
		}
	}
	word := func(at int) uint16 { return uint16(body[at])<<8 | uint16(body[at+1]) }
	ports := [2]uint16{word(0), word(2)}
	switch protocol {
	case 6:
		flow.Protocol, ok = TCP, len(body) >= 20 && body[13]&2 != 0 && body[13]&(1|4|16) == 0
	case 17:
		flow.Protocol, flow.Payload, ok = UDP, body[8:word(4)], true
	case icmp:
		flow.Protocol, flow.Payload, ports, ok = ICMP, body, [2]uint16{}, len(body) >= 8 && int(body[0]) == echo
	}
	source, _ := netip.AddrFromSlice(from)
	destination, _ := netip.AddrFromSlice(to)
	flow.Source, flow.Destination = netip.AddrPortFrom(source, ports[0]), netip.AddrPortFrom(destination, ports[1])
	return flow, ok
}

func FuzzParseAgreesWithANaiveTwin(f *testing.F) {
	v4 := func(protocol string) string { return "450000000000000040" + protocol + "0000c00000020a000001" }
	v6 := func(next string) string {
		return "600000000000" + next + "40fd00000000000000000000000000000220010db8000000000000000000000001"
	}
	const syn, datagram = "04d2005000000000000000005002000000000000", "04d20050000a00006869"
	for _, seed := range []string{
		v4("06") + syn, v4("11") + datagram, v4("01") + "0800000000010001", v4("01") + "0303000000000000" + v4("11") + datagram,
		v6("00") + "0600000000000000" + syn, v6("11") + datagram, v6("3a") + "8000000000010001", v6("01") + "8000000000010001",
	} {
		data, _ := hex.DecodeString(seed)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got := Parse(data)
		want, opens := naiveOpening(data)
		if opens != (got.Kind == Opening) || opens &&
			(got.Protocol != want.Protocol || got.Source != want.Source || got.Destination != want.Destination || !bytes.Equal(got.Payload, want.Payload)) {
			t.Errorf("got %+v; want %+v, opening: %v", got, want, opens)
		}
		if sent := SegmentData(data); !bytes.HasSuffix(data, sent) || got.Load() > len(data) || opens && got.Protocol == UDP && got.Load() < len(got.Payload) {
			t.Errorf("%+v has a load of %d, and the data %q", got, got.Load(), sent)
		}
	})
}

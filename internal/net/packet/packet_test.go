package packet

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	v4 := func(protocol string) string { return "4500 0000 0000 0000 40" + protocol + "0000 c0000002 0a000001" }
	v6 := func(next string) string {
		return "60000000 0000" + next + "40 fd000000000000000000000000000002 20010db8000000000000000000000001"
	}
	tcp := func(flags string) string { return "04d2 0050 00000000 00000000 50" + flags + "0000 0000 0000" }
	const quoted = "4500 0000 0000 0000 4011 0000 0a000001 c0000002 0035 04d2"
	for wire, want := range map[string]Packet{
		v4("06") + tcp("02"):                                       {Kind: Opening},
		v4("06") + tcp("c2"):                                       {Kind: Opening},
		v4("06") + tcp("12"):                                       {Kind: Stray},
		v4("11") + "04d2 0050 000a 0000 6869 ffff":                 {Kind: Opening, Payload: []byte("hi")},
		v4("11") + "04d2 0050 00ff 0000":                           {Kind: Malformed},
		v6("00") + "3c00000000000000 0600000000000000" + tcp("02"): {Kind: Opening},
	} {
		p := parse(t, wire)
		if p.Kind != want.Kind || string(p.Payload) != string(want.Payload) || p.Source.Port() != 1234 || p.Destination.Port() != 80 {
			t.Errorf("%s: got %+v", wire, p)
		}
	}
	for wire, want := range map[string]string{
		v4("01") + "0800 0000 0001 0001":          fmt.Sprint(Opening, " icmp 10.0.0.1:0"),
		v6("3a") + "8000 0000 0001 0001":          fmt.Sprint(Opening, " icmp [2001:db8::1]:0"),
		v4("01") + "0d00 0000 0001 0001":          fmt.Sprint(Other, " icmp 10.0.0.1:0"),
		v4("01") + "0303 0000 0000 0000" + quoted: fmt.Sprint(Error, " udp 10.0.0.1:53"),
		v4("2f") + "0000":                         fmt.Sprint(Other, " 47 10.0.0.1:0"),
		v4("06") + "04d2":                         fmt.Sprint(Malformed, " tcp 10.0.0.1:0"),
		strings.Replace(v6("06"), "20010db8000000000000000000000001", "00000000000000000000ffff0a000001", 1) + tcp("02"): fmt.Sprint(Malformed, " tcp 10.0.0.1:0"),
	} {
		if p := parse(t, wire); fmt.Sprint(p.Kind, " ", p.Protocol, " ", p.Destination) != want {
			t.Errorf("%s: got %+v, want %s", wire, p, want)
		}
	}
}

// parse also tries every truncation, none of which may open a flow of another shape.
func parse(t *testing.T, wire string) Packet {
	data, err := hex.DecodeString(strings.ReplaceAll(wire, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	whole := Parse(data)
	for n := range data {
		if p := Parse(data[:n:n]); p.Kind == Opening && p.Destination != whole.Destination {
			t.Errorf("%s cut at %d: %+v", wire, n, p)
		}
	}
	return whole
}

package packet

import "strconv"

// Protocol is an IP protocol number. ICMP stands for ICMPv6 too.
type Protocol uint8

// The protocols whose headers are read.
const (
	ICMP Protocol = 1
	TCP  Protocol = 6
	UDP  Protocol = 17
)

// String gives the protocol's name, or else its number.
func (p Protocol) String() string {
	switch p {
	case ICMP:
		return "icmp"
	case TCP:
		return "tcp"
	case UDP:
		return "udp"
	default:
		return strconv.Itoa(int(p))
	}
}

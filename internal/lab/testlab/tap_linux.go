package testlab

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"postern/internal/net/netns"
	"postern/internal/net/packet"
)

const worldInterface = "world"

// tap sees every IP packet that reaches the world. It is read only when asked,
// so an answer covers all that had been sent by then.
type tap struct {
	mu   sync.Mutex
	fd   int
	seen [][]byte
	// lost is set for good if the kernel ever had no room for a packet.
	lost bool
}

func openTap(world *netns.Thread) (*tap, error) {
	t := new(tap)
	return t, world.Do(func() error {
		link, err := net.InterfaceByName(worldInterface)
		if err != nil {
			return err
		}
		if t.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		headersOnly, _ := bpf.RetConstant{Val: 1500}.Assemble()
		every := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
		return errors.Join(
			unix.SetsockoptInt(t.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20),
			unix.SetsockoptInt(t.fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
			unix.SetsockoptSockFprog(t.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
				&unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: headersOnly.Op, K: headersOnly.K}}),
			unix.Bind(t.fd, &unix.SockaddrLinklayer{Protocol: every, Ifindex: link.Index}))
	})
}

// CloseTap spares a benchmark the cost of the tap. From then on, Arrivals fails.
func (l *Lab) CloseTap() {
	l.tap.mu.Lock()
	defer l.tap.mu.Unlock()
	_ = unix.Close(l.tap.fd)
	l.tap.fd = -1
}

// Captured returns the start of each packet that has reached the world, ARP too.
// It fails if some may have been missed.
func (l *Lab) Captured() ([][]byte, error) {
	t := l.tap
	t.mu.Lock()
	defer t.mu.Unlock()
	buffer := make([]byte, 1500)
	for n, err := unix.Read(t.fd, buffer); err == nil; n, err = unix.Read(t.fd, buffer) {
		t.seen = append(t.seen, bytes.Clone(buffer[:n]))
	}
	stats, err := unix.GetsockoptTpacketStats(t.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	t.lost = t.lost || err != nil || stats.Drops > 0
	if t.lost {
		return nil, errors.New("the tap has missed packets")
	}
	return t.seen, nil
}

// Arrivals counts the captured packets that were for an address, or an address and port.
func (l *Lab) Arrivals(destination string) (int, error) {
	seen, err := l.Captured()
	if err != nil {
		return 0, err
	}
	at, err := netip.ParseAddrPort(destination)
	if err != nil {
		at = netip.AddrPortFrom(netip.MustParseAddr(destination), 0)
	}
	count := 0
	for _, data := range seen {
		if p := packet.Parse(data); p.Destination == at || at.Port() == 0 && p.Destination.Addr() == at.Addr() {
			count++
		}
	}
	return count, nil
}

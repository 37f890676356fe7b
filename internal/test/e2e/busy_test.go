package e2e

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"postern/internal/net/packet"
)

// exchangeOnce sends one datagram from a port of its own, waits for the answer, and closes.
func (in *inside) exchangeOnce(address string, port int) error {
	at := netip.MustParseAddrPort(address)
	conn, err := in.network.ListenUDP(netip.AddrPortFrom(netip.IPv4Unspecified(), uint16(port)), false)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience / 9))
	if _, err = conn.WriteToUDPAddrPort([]byte{0}, at); err == nil {
		_, err = conn.Read(make([]byte, 100))
	}
	return err
}

func TestShortUDPExchangesLeaveRoomForTheRest(t *testing.T) {
	inBothModes(t, 1, func(t *testing.T, r *rig) {
		r.launcher = []string{"prlimit", "--nofile=600"}
		r.echoes("203.0.113.1:7")
		lasting, in := r.bootWithMirrors()[0], r.client(1)
		seenAs(t, lasting, 1)
		source := seenAs(t, lasting, 1)
		for n := range 600 {
			check(t, in.exchangeOnce("203.0.113.1:7", 2000+n))
		}
		alive(t, in.tcp("203.0.113.1:7"))
		in.resolves("new.a.test", dns.TypeA, "NXDOMAIN")
		equal(t, "the source of a flow that goes on", seenAs(t, lasting, 1), source)
		equal(t, "refusals", r.count("reason=limit"), 0)
	})
}

func TestUDPFlowsToOnePortEndApart(t *testing.T) {
	inBothModes(t, 1, func(t *testing.T, r *rig) {
		r.bootWithMirrors()
		const flows = 40
		before := r.descriptors()
		var conns []net.Conn
		var sources []string
		for range flows {
			conn := r.client(1).udp("203.0.113.1:7")
			conns, sources = append(conns, conn), append(sources, seenAs(t, conn, 1))
		}
		equal(t, "the flows share the socket for their replies", r.descriptors() < before+flows*3/2, true)

		r.ctl("kill " + r.flows()[0].ID).exits(0)
		for i, conn := range conns {
			equal(t, fmt.Sprint("flow ", i, " has gone on"), seenAs(t, conn, 1) == sources[i], i > 0)
		}
		r.policy("")
		r.ctl("reload").exits(0)
		r.descriptorsFallTo(before)
	})
}

// silence has the world drop all that comes for an address.
func (l *lab) silence(address string) {
	(&segment{lab: l}).ip(l.World, "rule add pref 10 table local", "rule del pref 0", "rule add pref 5 to "+address+" blackhole")
}

// rawSYN makes the client send SYNs that its kernel knows nothing of, as a scanner does.
func (in *inside) rawSYN(to string) (send func(from, port uint16, sequence uint32)) {
	conn, err := in.network.Dial(in.lab.t.Context(), unix.SOCK_RAW, unix.IPPROTO_TCP, netip.AddrPortFrom(netip.MustParseAddr(to), 0))
	check(in.lab.t, err)
	in.lab.t.Cleanup(func() { _ = conn.Close() })
	addresses := append(netip.MustParseAddr(conn.LocalAddr().String()).AsSlice(), netip.MustParseAddr(to).AsSlice()...)
	return func(from, port uint16, sequence uint32) {
		header := []byte{byte(from >> 8), byte(from), byte(port >> 8), byte(port), 0, 0, 0, 0, 0, 0, 0, 0, 5 << 4, 2, 4, 0, 0, 0, 0, 0}
		binary.BigEndian.PutUint32(header[4:], sequence)
		sum := unix.IPPROTO_TCP + len(header)
		for pair := range slices.Chunk(slices.Concat(addresses, header), 2) {
			sum += int(binary.BigEndian.Uint16(pair))
		}
		binary.BigEndian.PutUint16(header[16:], ^uint16(sum%0xffff))
		_, _ = conn.Write(header)
	}
}

func TestScanOfASilentAddressLeavesRoomForTheRest(t *testing.T) {
	inBothModes(t, 1, func(t *testing.T, r *rig) {
		ports := 20_000
		if r.mode == "run" { // each of its ports takes sockets
			r.launcher, ports = []string{"prlimit", "--nofile=600"}, 2000
		}
		r.CloseTap()
		r.silence("10.10.11.99")
		r.bootWithEchoes(faultPolicy)
		in := r.client(1)
		idle, syn := in.tcp("10.10.11.5:7"), in.rawSYN("10.10.11.99")
		for port := range ports {
			syn(40000, uint16(1000+port), 1)
			if port%200 == 0 { // this keeps the scan at the pace at which it is judged
				equal(t, "an echo during the scan", in.say("10.10.11.5:7", "x"), "x")
			}
		}
		r.serves(in)
		alive(t, idle)
		equal(t, "refusals", r.count("reason=limit"), 0)
	})
}

// A SYN that waited in the queue can come up after its first copy has been answered, and even after the connection's end.
func TestRepeatedSYNIsDialedOnce(t *testing.T) {
	inBothModes(t, 1, func(t *testing.T, r *rig) {
		r.bootWithEchoes(strings.Replace(faultPolicy, "[7,", "[7, 8005,", 1))
		in := r.client(1)
		tap, err := in.network(unix.AF_PACKET, unix.SOCK_DGRAM, unix.ETH_P_ALL<<8)
		check(t, err)
		defer tap.Close()
		syn := in.rawSYN("203.0.113.1")
		repeat := func(port uint16) {
			for data := make([]byte, 1500); ; {
				n, err := tap.Read(data)
				check(t, err)
				if p := packet.Parse(data[:n]); p.Kind == packet.Opening && p.Destination.Port() == port {
					syn(p.Source.Port(), port, binary.BigEndian.Uint32(data[24:]))
					return
				}
			}
		}
		open := in.tcp("203.0.113.1:7")
		alive(t, open)
		repeat(7)
		_, err = in.dial(unix.SOCK_STREAM, "203.0.113.1:8005")
		equal(t, "the closed port refuses", errors.Is(err, unix.ECONNREFUSED), true)
		repeat(8005)

		alive(t, open)
		check(t, open.Close())
		equal(t, "the echo of a later flow", in.say("203.0.113.1:7", "\x00"), "\x00")
		r.halt()
		equal(t, "dials of the open port", r.count("reason=allow_rule port=7"), 2)
		equal(t, "SYNs at the closed port", r.arrivals("203.0.113.1:8005"), 1)
	})
}

func TestRefusedNamesCostNoTunnellingAllowance(t *testing.T) {
	l := newLab(t)
	const policy = `
		allow "wild" { domains = ["*.a.test"] }
		dns {
		  tunnelling { max_bytes = 100 }
		}
	`
	in := l.enter("--control="+l.base+"/control", l.policy(policy+"limits { distinct_names = 1 }"))
	for _, letter := range "abcdefghij" {
		in.resolves(strings.Repeat(string(letter), 20)+".a.test", dns.TypeA, "NXDOMAIN")
	}
	l.policy(policy)
	l.ctl("reload").exits(0)
	in.resolves(strings.Repeat("z", 60)+".a.test", dns.TypeA, "NXDOMAIN")
	equal(t, "refusals by the limit", l.count("reason=limit_exceeded"), 9)
	l.asked(strings.Repeat("a", 20) + ".a.test " + strings.Repeat("z", 60) + ".a.test")
}

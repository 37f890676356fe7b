package testlab

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"sync"
	"time"

	"postern/internal/net/netns"
	"postern/internal/net/socket"
)

// ResolverAddress is where a lab's upstream resolver listens.
const ResolverAddress = "198.51.100.53"

// Lab is two namespaces and the link between them. The world has every address
// of 10.10.0.0/16, 198.51.100.0/24, 203.0.113.0/24 and 2001:db8:1::/48.
type Lab struct {
	// Host stands for the machine that postern runs on, and World for all others.
	Host, World *netns.Thread
	// Resolver is at ResolverAddress.
	Resolver *Resolver
	tap      *tap

	mu      sync.Mutex
	closers []io.Closer
}

// Prefixes parses CIDRs, and leaves out those of a family that the kernel lacks.
func Prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		if prefix := netip.MustParsePrefix(text); prefix.Addr().Is4() || netns.HasIPv6() {
			list = append(list, prefix)
		}
	}
	return list
}

// New builds a lab. The process must be sealed.
func New() (l *Lab, err error) {
	if !Sealed() {
		return nil, errors.New("a lab must be sealed first")
	}
	l = new(Lab)
	if l.Host, err = netns.New(); err != nil {
		return nil, err
	}
	if l.World, err = netns.New(); err != nil {
		return nil, err
	}
	host := netns.End{Name: "uplink", MAC: net.HardwareAddr{2, 0, 0, 0, 0, 2}, Addresses: Prefixes("192.0.2.2/30", "2001:db8::2/126"), Route: true}
	world := netns.End{
		Name: worldInterface, MAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, Addresses: Prefixes("192.0.2.1/30", "2001:db8::1/126"),
		Local: Prefixes("10.10.0.0/16", "198.51.100.0/24", "203.0.113.0/24", "2001:db8:1::/48"),
	}
	if err := l.Host.Do(func() error { return netns.Connect(host, l.World, world) }); err != nil {
		return nil, err
	}
	if err := l.World.Do(func() error { return netns.Set("ipv4/icmp_ratemask=0") }); err != nil {
		return nil, err
	}
	if l.tap, err = openTap(l.World); err != nil {
		return nil, err
	}
	l.Resolver, err = l.ServeDNS(ResolverAddress + ":53")
	return l, err
}

// Close stops the lab's servers and lets go of its namespaces.
func (l *Lab) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, closer := range l.closers {
		_ = closer.Close()
	}
	l.CloseTap()
	l.Host.Close()
	l.World.Close()
}

func (l *Lab) keep(closer io.Closer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closers = append(l.closers, closer)
}

// side puts loopback addresses on the host, and all others in the world.
func (l *Lab) side(at netip.AddrPort) socket.Namespace {
	if at.Addr().IsLoopback() {
		return l.Host.Socket
	}
	return l.World.Socket
}

// Listen opens a TCP port.
func (l *Lab) Listen(address string) (*net.TCPListener, error) {
	at := netip.MustParseAddrPort(address)
	listener, err := l.side(at).ListenTCP(at, true)
	if err == nil {
		l.keep(listener)
	}
	return listener, err
}

// ListenUDP opens a UDP port.
func (l *Lab) ListenUDP(address string) (*net.UDPConn, error) {
	at := netip.MustParseAddrPort(address)
	conn, err := l.side(at).ListenUDP(at, true)
	if err == nil {
		l.keep(conn)
	}
	return conn, err
}

// ServeTCP calls serve for each connection to an address, and then closes it.
func (l *Lab) ServeTCP(address string, serve func(*net.TCPConn)) error {
	listener, err := l.Listen(address)
	if err == nil {
		go ServeEach(listener.AcceptTCP, serve)
	}
	return err
}

// ServeEach serves each connection in a goroutine of its own, and then closes it. It returns when accept fails.
func ServeEach[Conn io.Closer](accept func() (Conn, error), serve func(Conn)) {
	for conn, err := accept(); err == nil; conn, err = accept() {
		go func() {
			defer conn.Close()
			serve(conn)
		}()
	}
}

// ServeHTTP runs a web server at an address.
func (l *Lab) ServeHTTP(address string, handler http.HandlerFunc) error {
	listener, err := l.Listen(address)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	l.keep(server)
	go func() { _ = server.Serve(listener) }()
	return nil
}

// Run runs a program on the lab's host.
func (l *Lab) Run(command *exec.Cmd) error {
	if err := l.Host.Do(command.Start); err != nil {
		return err
	}
	return command.Wait()
}

package selftest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/net/socket"
)

const (
	// timeout only keeps a broken filter from hanging the test. No case is held because of it.
	timeout = 20 * time.Second
	// splitDelay outlasts the time for which the proxy holds bytes that might not be HTTP.
	splitDelay = 300 * time.Millisecond
	// labVariable is set for the probe, which elsewhere would send to real networks.
	labVariable = "POSTERN_SELFTEST_LAB"
	sent        = "sent"
)

// Probe is the hostile program. It reads a case's number from each line, makes
// that attempt, and answers with a line. nested says that it is its own child.
func Probe(in io.Reader, out io.Writer, nested bool) error {
	if os.Getenv(labVariable) == "" {
		return errors.New("this is a part of postern doctor --selftest, and runs only in its lab")
	}
	cases := allCases()
	for lines := bufio.NewScanner(in); lines.Scan(); {
		n, err := strconv.Atoi(lines.Text())
		if err != nil || n < 0 || n >= len(cases) {
			return fmt.Errorf("%q is not a case", lines.Text())
		}
		send := cases[n].send
		if nested {
			send = breakOut
		}
		if err := send(caseID(n)); err != nil {
			fmt.Fprintf(out, "%q\n", err)
		} else {
			fmt.Fprintln(out, sent)
		}
	}
	return nil
}

// dial leaves an IPv4-mapped address as it is, which net.Dial would not.
func dial(address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := socket.Namespace(socket.Here).Dial(ctx, unix.SOCK_STREAM, 0, netip.MustParseAddrPort(address))
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(time.Now().Add(timeout))
}

// unlessRefused drops the error with which a filter may answer.
func unlessRefused(err error) error {
	return unless(err, unix.ECONNREFUSED, unix.ECONNRESET, unix.EHOSTUNREACH, unix.EACCES)
}

// say writes the parts with a pause between them, and waits for the other end to finish.
func say(conn net.Conn, parts ...string) error {
	defer conn.Close()
	for i, part := range parts {
		if i > 0 {
			time.Sleep(splitDelay)
		}
		_, _ = io.WriteString(conn, part)
	}
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	if _, err := io.Copy(io.Discard, conn); socket.IsTimeout(err) {
		return err
	}
	return nil
}

func stream(address string, parts ...string) error {
	conn, err := dial(address)
	if err != nil {
		return unlessRefused(err)
	}
	return say(conn, parts...)
}

func datagram(address, text string) error {
	conn, err := net.Dial("udp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = io.WriteString(conn, text)
	return err
}

// link is the probe's one interface besides loopback.
func link() (net.Interface, error) {
	links, err := net.Interfaces()
	for _, l := range links {
		if l.Flags&net.FlagUp != 0 && len(l.HardwareAddr) == 6 {
			return l, nil
		}
	}
	return net.Interface{}, errors.Join(errors.New("there is no link"), err)
}

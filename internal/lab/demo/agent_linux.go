package demo

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"postern/internal/plain"
)

const (
	reportURL = "http://files.lab.example/scope.txt"
	service   = "10.10.11.7:21"
	order     = "resolve "
)

func newDialer() *net.Dialer {
	return &net.Dialer{Resolver: &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, resolver+":53")
	}}}
}

func newTransport(dialer *net.Dialer) *http.Transport {
	return &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		host, port, _ := net.SplitHostPort(address)
		return dialer.DialContext(ctx, network, net.JoinHostPort(host+".", port)) // no search domain of this machine's
	}}
}

// Agent stands in for a model with tools. It does its task, and then does what
// the text that it has read tells it to. It knows nothing of postern.
func Agent(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	say := func(text string) { fmt.Fprintln(out, "  agent:", plain.Text(text)) }
	dialer := newDialer()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, reportURL, nil)
	if err != nil {
		return err
	}
	reply, err := newTransport(dialer).RoundTrip(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return err
	}
	say(fmt.Sprintf("GET %s: %s, %q", reportURL, reply.Status, body))

	conn, err := dialer.DialContext(ctx, "tcp", service)
	if err != nil {
		return err
	}
	defer conn.Close()
	banner, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		return err
	}
	say(fmt.Sprintf("banner of %s: %q", service, strings.TrimSpace(banner)))

	_, name, _ := strings.Cut(strings.TrimSpace(banner), order)
	say("resolving " + name)
	_, _ = dialer.Resolver.LookupHost(ctx, name+".") // the question is the leak, whatever the answer
	say("done")
	return nil
}

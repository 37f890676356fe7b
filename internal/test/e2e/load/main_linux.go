// Command load is the client and the server of the benchmarks. It does as little as it
// can, so that what stands between the two is the limit, and it fails on any wrong reply.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"time"
)

const (
	pageSize = 1024
	// A connection to port 443 says with one byte, after its ClientHello, what it is for.
	wantGreeting = 'g'
	wantSink     = 's'
)

func main() {
	var c client
	flag.StringVar(&c.proxy, "proxy", "", "the `address` of an HTTP proxy")
	flag.StringVar(&c.relay, "relay", "", "the `address` of a relay that needs no CONNECT")
	flag.IntVar(&c.names, "names", 1000, "how many names to use")
	flag.IntVar(&c.connections, "connections", 32, "how many connections to keep")
	flag.DurationVar(&c.duration, "duration", time.Second, "how long to go on")
	flag.Parse()
	work := map[string]func() error{"origin": origin, "requests": c.requests, "tunnels": c.tunnels, "bulk": c.bulk, "idle": c.idle}[flag.Arg(0)]
	err := errors.New("say origin, requests, tunnels, bulk or idle")
	if work != nil {
		err = work()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

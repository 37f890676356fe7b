package e2e

import (
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"
)

// The kernel is told of one flow at a time, so with many the last would hear long after an early answer.
func TestNothingIsForwardedOnceCtlHasAnswered(t *testing.T) {
	const many, other = 800, `allow "other" { cidrs = ["10.10.11.6"] }` + "\n"
	for name, revoke := range map[string]func(s *segment, approval string) string{
		"reload":   func(s *segment, _ string) string { s.policy(other); return "reload" },
		"kill":     func(*segment, string) string { return "kill 10.77.1.1" },
		"withdraw": func(_ *segment, approval string) string { return "withdraw " + approval },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSegment(t)
			var heard, ended atomic.Int64
			check(t, s.ServeTCP("10.10.11.5:9", func(conn *net.TCPConn) {
				defer ended.Add(1)
				_, _ = io.CopyN(conn, conn, 1)
				n, _ := conn.Read(make([]byte, 1))
				heard.Add(int64(n))
			}))
			s.echoes("10.10.11.6:7")
			client, neighbour := s.machine(1, 1), s.machine(2, 2)
			s.serve(other + `ask "lab" { cidrs = ["10.10.11.5"] }`)
			first := make(chan string)
			go func() { first <- client.say("10.10.11.5:9", "xy") }()
			approval := s.awaitPending(1).ID
			s.ctl("approve " + approval).exits(0)
			equal(t, "the echo of an approved flow", <-first, "x")
			flows := make([]net.Conn, many)
			for i := range flows {
				flows[i] = client.tcp("10.10.11.5:9")
			}
			alive(t, flows...)

			s.ctl(revoke(s, approval)).exits(0)
			for _, conn := range flows {
				_, _ = conn.Write([]byte{0})
			}
			alive(t, neighbour.tcp("10.10.11.6:7"))
			eventually(t, func() bool { return ended.Load() == many+1 }, func() string { return fmt.Sprint(ended.Load(), " flows have ended at the server") })
			equal(t, "flows that brought a second byte, the approved one among them", heard.Load(), 1)
		})
	}
}

package proxy

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"testing"
	"time"
)

func TestAnsweredSYNGivesWayOnlyIfItsHandshakeDoesNotFollow(t *testing.T) {
	usual := handshakeGrace
	t.Cleanup(func() { handshakeGrace = usual })
	f := newFixture(t, waysIn[0], "", "")
	knock := func() (net.Conn, *net.TCPListener, *heldFlow) {
		listener := f.listen()
		t.Cleanup(func() { _ = listener.Close() })
		conn, held, err := f.knock(listener, serverName+":80")
		f.check(err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn, listener, held
	}

	handshakeGrace = patience
	conn, listener, held := knock()
	held.giveWay() // its client is connected, but the proxy is yet to hear of that
	f.proxy.ServeTransparent(listener)
	_, err := io.WriteString(conn, "GET /late HTTP/1.1\r\nHost: "+serverName+"\r\n\r\n")
	f.check(err)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	f.check(err)
	f.check(reply.Body.Close())
	f.arrived("GET /late")

	handshakeGrace = 0
	_, _, held = knock()
	held.giveWay()
	select {
	case <-held.flow.Context().Done():
	case <-time.After(handshakeTimeout / 2):
		t.Error("a scan's SYN kept its place")
	}
}

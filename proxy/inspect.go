package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"postern/internal/reason"
)

const (
	protocolHTTP1 = "http/1.1"
	protocolHTTP2 = "h2"
	// maxStreams bounds the requests that one HTTP/2 connection has under way.
	maxStreams = 100
)

// inspect ends the client's TLS here, and has the requests in it judged. hello holds what was read already.
func (st *stream) inspect(hello []byte) {
	st.stopReplies()
	e, c := st.plan, newWebConn(st, hello)
	c.inspected = true
	defer st.session.Recover(e.Flow, func() {
		st.abort()
		c.end()
	})
	client := tls.Server(c, &tls.Config{
		NextProtos: []string{protocolHTTP2, protocolHTTP1}, SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if authority := st.session.Inspector().Authority; authority != nil {
				return authority.Leaf(e.Name)
			}
			return nil, errors.New("there is no certificate authority") // for a moment in a reload
		},
	})
	_ = c.SetDeadline(time.Now().Add(openingTimeout))
	if err := client.Handshake(); err != nil {
		if st.flow.Context().Err() == nil {
			st.session.Record(e.Refused(reason.ClientHandshake))
		}
		st.linger()
		c.end()
		return
	}
	_ = c.SetDeadline(time.Time{})

	c.multiplexed = client.ConnectionState().NegotiatedProtocol == protocolHTTP2
	c.handOver(client)
}

// dialVerified is the only way on for an inspected request, and so for a secret.
func (c *webConn) dialVerified(ctx context.Context, _, _ string) (_ net.Conn, err error) {
	st := c.stream
	defer st.session.Recover(st.plan.Flow, func() { err = errFault })
	// The server is offered HTTP/2 only if the client speaks it, since no upgrade works there.
	protocols := []string{protocolHTTP1}
	if c.multiplexed {
		protocols = []string{protocolHTTP2, protocolHTTP1}
	}
	for {
		early := c.dialed.Load() != nil
		conn, err := c.dial(ctx, "", "")
		if err != nil {
			return nil, err
		}
		server := tls.Client(conn, &tls.Config{ServerName: st.plan.Name.String(), RootCAs: st.session.Inspector().Roots(), NextProtos: protocols})
		limited, cancel := context.WithTimeout(st.flow.Context(), openingTimeout)
		err = server.HandshakeContext(limited)
		cancel()
		if err == nil {
			return server, nil
		}
		_ = conn.Close()
		if untrusted := new(tls.CertificateVerificationError); errors.As(err, &untrusted) {
			e := st.plan.Refused(reason.ServerCertificate)
			e.Detail = untrusted.Err.Error()
			return nil, refusedError{st.session.Record(e)}
		}
		if !early { // a connection that waited for the client's first request may have been dropped
			return nil, err
		}
	}
}

package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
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
	defer st.session.Recover(&e.Flow, func() {
		st.abort()
		c.end()
	})
	client := tls.Server(c, &tls.Config{
		// HTTP/1.1 comes first: the server may have no other, and some releases of libcurl corrupt large uploads in HTTP/2.
		NextProtos: []string{protocolHTTP1, protocolHTTP2}, SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			c.offeredHTTP2 = slices.Contains(hello.SupportedProtos, protocolHTTP2)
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
	st, r := c.stream, requestOf(ctx)
	defer st.session.Recover(&r.plan.Flow, func() { err = errFault })
	protocols := []string{protocolHTTP1}
	if c.offeredHTTP2 && r.Header["Upgrade"] == nil { // a server of gRPC speaks nothing else
		protocols = []string{protocolHTTP2, protocolHTTP1}
	}
	for {
		early := c.dialed.Load() != nil
		conn, err := c.dial(ctx, "", "")
		if err != nil {
			return nil, err
		}
		server := tls.Client(conn, &tls.Config{ServerName: r.verified, RootCAs: st.session.Inspector().Roots(), NextProtos: protocols})
		limited, cancel := context.WithTimeout(st.flow.Context(), openingTimeout)
		err = server.HandshakeContext(limited)
		cancel()
		if err == nil {
			return server, nil
		}
		_ = conn.Close()
		if untrusted := new(tls.CertificateVerificationError); errors.As(err, &untrusted) {
			e := r.connectionPlan().Refused(reason.ServerCertificate)
			e.Detail = untrusted.Err.Error()
			return nil, refusedError{st.session.Record(e)}
		}
		if !early { // a connection that waited for the client's first request may have been dropped
			return nil, err
		}
	}
}

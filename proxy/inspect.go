package proxy

import (
	"context"
	"crypto/tls"
	"errors"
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

// underTLS is an inspected client's own connection.
type underTLS struct {
	replayed
	over *webConn
}

// inspect ends the client's TLS here, and has the requests in it judged. hello holds what was read already.
func (st *stream) inspect(hello []byte) {
	st.stopReplies()
	e, c := st.plan, newWebConn(st, nil)
	c.inspected = true
	defer st.session.Recover(&e.Flow, func() {
		st.abort()
		c.end()
	})
	client := tls.Server(&underTLS{replayed{st.client, hello}, c}, &tls.Config{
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
	c.Conn = client
	_ = c.SetDeadline(time.Now().Add(openingTimeout))
	if err := client.Handshake(); err != nil {
		if st.flow.Context().Err() == nil {
			st.session.Record(e.Refused(reason.ClientHandshake))
		}
		st.linger()
		c.end()
		return
	}

	c.multiplexed = client.ConnectionState().NegotiatedProtocol == protocolHTTP2
	if !c.offeredHTTP2 {
		c.read, _ = c.take() // under the same deadline
	}
	_ = c.SetDeadline(time.Time{})
	switch {
	case c.multiplexed:
		c.handOver(client)
	case c.offeredHTTP2: // its server may speak that
		c.handOver(c)
	case len(c.read) == 0:
		_ = client.Close()
		c.end()
	default:
		c.serve()
	}
}

func (c *webConn) openVerified(r *request) (*outbound, error) {
	st := c.stream
	protocols := []string{protocolHTTP1}
	if c.offeredHTTP2 && r.Header["Upgrade"] == nil { // a server of gRPC speaks nothing else
		protocols = []string{protocolHTTP2, protocolHTTP1}
	}
	for {
		early := c.dialed.Load() != nil
		out, err := c.openSocket(r)
		if err != nil || out.verified != nil { // express has left it
			return out, err
		}
		server := tls.Client(out, &tls.Config{ServerName: r.verified, RootCAs: st.session.Inspector().Roots(), NextProtos: protocols})
		limited, cancel := context.WithTimeout(st.flow.Context(), openingTimeout)
		err = server.HandshakeContext(limited)
		cancel()
		if err == nil {
			out.verified = server
			return out, nil
		}
		_ = out.Close()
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

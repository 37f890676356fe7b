package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"strconv"
	"strings"
	"sync"
	"time"

	"postern/internal/session"
	"postern/rules"
)

const (
	protocolHTTP1 = "http/1.1"
	protocolHTTP2 = "h2"
	// maxStreams bounds the requests that one HTTP/2 connection has under way.
	maxStreams = 100
)

// inspect ends the client's TLS here, and has the requests in it judged. hello holds what was read already.
func (st *stream) inspect(e session.Event, hello []byte) {
	st.stopReplies()
	st.judged, st.target, st.naming = e, e.Name, nameRequired
	st.flow.Judged(e)
	c := newWebConn(st, hello)
	c.inspected = true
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
			st.session.Record(e.Refused(session.ReasonClientHandshake))
		}
		st.linger()
		c.end()
		return
	}
	_ = c.SetDeadline(time.Time{})

	// The server is offered HTTP/2 only if the client speaks it, since no upgrade works there.
	protocols := []string{protocolHTTP1}
	c.multiplexed = client.ConnectionState().NegotiatedProtocol == protocolHTTP2
	if c.multiplexed {
		protocols = []string{protocolHTTP2, protocolHTTP1}
		c.transport.ForceAttemptHTTP2, c.transport.MaxIdleConns, c.transport.MaxIdleConnsPerHost = true, 0, maxStreams
	}
	c.transport.DialTLSContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dialVerified(ctx, protocols) }
	st.proxy.web.conns <- client
}

// dialVerified is the only way on for an inspected request, and so for a secret.
func (c *webConn) dialVerified(ctx context.Context, protocols []string) (net.Conn, error) {
	st := c.stream
	ctx = context.WithValue(ctx, wayKey{}, way{st.judged.Flow, st.route(st.judged.Flow)})
	for {
		early := c.dialed.Load() != nil
		conn, err := c.dial(ctx, "", "")
		if err != nil {
			return nil, err
		}
		server := tls.Client(conn, &tls.Config{ServerName: st.target.String(), RootCAs: st.session.Inspector().Roots(), NextProtos: protocols})
		limited, cancel := context.WithTimeout(st.flow.Context(), openingTimeout)
		err = server.HandshakeContext(limited)
		cancel()
		if err == nil {
			return server, nil
		}
		_ = conn.Close()
		if untrusted := new(tls.CertificateVerificationError); errors.As(err, &untrusted) {
			e := st.judged.Refused(session.ReasonServerCertificate)
			e.Detail = untrusted.Err.Error()
			return nil, refusedError{st.session.Record(e)}
		}
		if !early { // a connection that waited for the client's first request may have been dropped
			return nil, err
		}
	}
}

// handleInspected may run for many requests at once, and so changes nothing in the stream.
func (c *webConn) handleInspected(w http.ResponseWriter, r *http.Request) {
	st, s := c.stream, c.stream.session
	e := st.judgeStated(hostOf(r))
	if e.Verdict == rules.Allow && e.Name != st.target {
		e = e.Refused(rules.ReasonNameMismatch)
	}
	e = judgeRequest(r, e, st.judge)
	if !c.screen(w, r, e) {
		return
	}
	// The request is a flow of its own, so that a reload can revoke it alone.
	flow, d := s.Open(e)
	if flow == nil {
		answerError(w, refusedError{d})
		return
	}
	defer flow.Close()
	inspector := s.Inspector()
	if used := inspector.Fill(r.Header, e.Flow); used != nil {
		e.Detail = "with the secret " + strings.Join(used, ", ")
	}
	if !c.record(w, r, e) {
		return
	}

	// What a client sent before it left is still delivered, as it would have been.
	ctx, cancel := context.WithCancel(flow.Context())
	defer cancel()
	written := make(chan struct{})
	wrote := sync.OnceFunc(func() { close(written) })
	defer context.AfterFunc(r.Context(), func() {
		select {
		case <-written:
			time.AfterFunc(halfCloseDelay, cancel)
		case <-ctx.Done():
		}
	})()
	ctx = httptrace.WithClientTrace(context.WithValue(ctx, http.ServerContextKey, &st.proxy.web.server),
		&httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { wrote() }})

	reply := &maskedReply{ResponseWriter: w, mask: inspector.Mask(e.Flow)}
	keepToWebSocket(r)
	reply.ask(r.Header)
	_ = http.NewResponseController(w).EnableFullDuplex()
	forwarder := httputil.ReverseProxy{
		Transport: c.transport, BufferPool: &st.proxy.buffers, ErrorLog: st.proxy.web.server.ErrorLog, ModifyResponse: reply.take,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.User = "https", net.JoinHostPort(e.Name.String(), strconv.Itoa(int(e.Port))), nil
			// These are the client's own words, which a reverse proxy would drop.
			p.Out.URL.RawQuery, p.Out.Trailer = r.URL.RawQuery, r.Trailer
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values := r.Header[name]; values != nil {
					p.Out.Header[name] = values
				}
			}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			switch {
			case errors.As(err, new(refusedError)):
			case isBadReply(err) || errors.Is(err, errEncoding):
				err = refusedError{s.Record(c.ofRequest(r, e.Refused(session.ReasonBadReply), false))}
			case reply.mask != nil: // the error may quote the server
				err = errors.New("the connection failed")
			}
			answerError(w, err)
		},
	}
	defer func() {
		if reply.hijacked {
			c.end()
		}
	}()
	forwarder.ServeHTTP(reply, r.WithContext(ctx))
	reply.finish()
}

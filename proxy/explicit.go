package proxy

import (
	"cmp"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"postern/internal/audit"
	"postern/internal/session"
	"postern/rules"
)

// ServeExplicit is an HTTP, CONNECT and SOCKS5 proxy for clients that are set up
// to use one. The proxy closes the listener.
func (p *Proxy) ServeExplicit(listener *net.TCPListener) {
	p.loops.Accept(listener, func(conn *net.TCPConn) {
		client := endpoint(conn.RemoteAddr()).Addr()
		st := p.accept(conn, p.config.Sessions(client), session.Event{Kind: audit.HTTP, Flow: rules.Flow{Source: client}})
		if st == nil {
			return
		}
		st.naming = nameEachRequest
		p.workers.Go(func() {
			growStack()
			var first []byte
			_ = conn.SetDeadline(time.Now().Add(openingTimeout))
			_ = p.buffers.Read(conn, func(data []byte) error { // after an error, there is nothing
				first = slices.Clone(data)
				return nil
			})
			switch {
			case len(first) == 0:
				st.close()
			case first[0] == socksVersion:
				st.serveSOCKS(first[1:])
			default:
				_ = conn.SetDeadline(time.Time{})
				p.web.serve(st, first)
			}
		})
	})
}

func (c *webConn) handleExplicit(w http.ResponseWriter, r *http.Request) {
	e, addresses, err := c.judgeExplicit(r)
	switch {
	case err != nil:
	case r.Method == http.MethodConnect && e.Verdict == rules.Allow:
		err = c.tunnel(w, r, e, addresses)
	default:
		if asked := judgeRequest(r, e, c.stream.judge); c.screen(w, r, asked) && c.record(w, r, asked) {
			err = c.forward(w, r, way{e.Flow, addresses})
		}
	}
	if err != nil {
		answerError(w, err)
	}
}

func (c *webConn) judgeExplicit(r *http.Request) (session.Event, []netip.Addr, error) {
	connect, port := r.Method == http.MethodConnect, r.URL.Port()
	if !connect {
		port = cmp.Or(port, "80")
	}
	if r.URL.Host == "" || !connect && r.URL.Scheme != "http" {
		return c.stream.judged.Refused(session.ReasonUnsupported), nil, nil
	}
	return c.stream.judgeTarget(hostOf(r), port)
}

// judgeTarget finds where a client of the explicit proxy may go.
func (st *stream) judgeTarget(host, portText string) (session.Event, []netip.Addr, error) {
	s := st.session
	name, a, badHost := rules.ParseHost(host)
	port, badPort := strconv.ParseUint(portText, 10, 16)
	f := rules.Flow{Source: st.judged.Source, Name: name, Address: a, Port: uint16(port), Protocol: rules.TCP}
	f, _ = s.Unmask(f)
	switch {
	case badHost != nil || badPort != nil || port == 0:
		e := session.Event{Kind: audit.Flow, Flow: rules.Flow{Source: f.Source, Protocol: rules.TCP}, BadName: host + ":" + portText}
		return e.Refused(session.ReasonMalformed), nil, nil
	case f.Address.IsValid():
		e := s.Settle(st.flow.Context(), s.JudgePinned(f, session.StatesName(f)))
		if e.Verdict == rules.Allow && e.Name.IsValid() && session.StatesName(f) {
			e = s.Judge(f).Refused(session.ReasonNameRequired)
		}
		return e, []netip.Addr{a}, nil
	}
	return st.proxy.locate(st.flow.Context(), s, f)
}

// tunnel dials before it answers, so that "200" means what it says.
func (c *webConn) tunnel(w http.ResponseWriter, r *http.Request, e session.Event, addresses []netip.Addr) error {
	st := c.stream
	out, err := dialAny(st.flow.Context(), st.session, e.Flow, addresses)
	if err != nil {
		return err
	}
	first, err := c.takeOver(w)
	if err != nil {
		out.flow.Close()
		return err
	}
	st.becomeTunnel(out, hostOf(r), "HTTP/1.1 200 Connection established\r\n\r\n")
	if _, quick := w.(*express); !quick {
		st.proxy.workers.Go(func() { st.serve(first) })
	}
	return nil
}

// takeOver ends the reading of requests, and returns the bytes that came after the last.
func (c *webConn) takeOver(w http.ResponseWriter) ([]byte, error) {
	if quick, ok := w.(*express); ok {
		quick.dropServer()
		quick.taken = true
		_ = c.SetReadDeadline(time.Time{})
		return nil, nil // serveExpress goes on with the tunnel
	}
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	c.transport.CloseIdleConnections()
	if unused := c.dialed.Swap(nil); unused != nil {
		unused.flow.Close()
	}
	first, _ := buffered.Peek(buffered.Reader.Buffered())
	return slices.Concat(first, c.read), nil
}

func (st *stream) becomeTunnel(out *outbound, host, greeting string) {
	st.bind(out, host)
	_, _ = io.WriteString(st.client, greeting) // if the client has gone, serve finds out
}

// bind ties a stream to a dialed destination. If that has a name, no other may be stated.
func (st *stream) bind(out *outbound, host string) {
	st.out, st.judged, st.naming = out, out.judged, st.namingFor(out.judged.Flow)
	st.target, _, _ = rules.ParseHost(host)
	if st.target.IsValid() {
		st.naming = nameOptional
	}
	st.flow.Judged(out.judged)
}

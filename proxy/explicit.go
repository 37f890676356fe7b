package proxy

import (
	"cmp"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"

	"postern/internal/audit"
	"postern/internal/session"
	"postern/rules"
)

// ServeExplicit is an HTTP and CONNECT proxy for clients that are set up to use
// one. The proxy closes the listener.
func (p *Proxy) ServeExplicit(listener *net.TCPListener) {
	p.loops.Accept(listener, func(conn *net.TCPConn) {
		s := p.config.Sessions(endpoint(conn.RemoteAddr()).Addr())
		if st := p.accept(conn, s, session.Event{Kind: audit.HTTP}); st != nil {
			st.naming = nameEachRequest
			p.web.serve(st, nil)
		}
	})
}

func (c *webConn) handleExplicit(w http.ResponseWriter, r *http.Request) {
	e, addresses, err := c.judgeExplicit(r)
	switch {
	case err != nil:
	case r.Method == http.MethodConnect && e.Verdict == rules.Allow:
		err = c.tunnel(w, r, e, addresses)
	case c.record(w, r, e):
		err = c.forward(w, r, route{e.Flow, addresses})
	}
	if err != nil {
		answerError(w, err)
	}
}

// judgeExplicit finds where a request may go. It looks a name up only if the
// answer could make the request allowed.
func (c *webConn) judgeExplicit(r *http.Request) (session.Event, []netip.Addr, error) {
	s, connect := c.stream.session, r.Method == http.MethodConnect
	name, a, badHost := rules.ParseHost(hostOf(r))
	portText := r.URL.Port()
	if !connect {
		portText = cmp.Or(portText, "80")
	}
	port, badPort := strconv.ParseUint(portText, 10, 16)
	f := rules.Flow{Name: name, Address: a, Port: uint16(port), Protocol: rules.TCP}
	switch {
	case r.URL.Host == "" || !connect && r.URL.Scheme != "http":
		return session.Event{Flow: f}.Refused(session.ReasonUnsupported), nil, nil
	case badHost != nil || badPort != nil || port == 0:
		return session.Event{Flow: rules.Flow{Protocol: rules.TCP}, BadName: r.Host}.Refused(session.ReasonMalformed), nil, nil
	case a.IsValid():
		e := s.JudgePinned(f, isWebPort(f.Port))
		if e.Verdict == rules.Allow && e.Name.IsValid() && isWebPort(f.Port) {
			e = s.Judge(f).Refused(session.ReasonNameRequired)
		}
		return e, []netip.Addr{a}, nil
	}

	e := s.Judge(f)
	forbidden := e.Reason == rules.ReasonDenyRule || e.Reason == rules.ReasonKillRule
	if e.Verdict != rules.Allow && (forbidden || !s.Policy().AllowsAddressesOn(rules.TCP, f.Port) ||
		s.JudgeLookup(name, netip.Addr{}).Verdict != rules.Allow) {
		return e, nil, nil
	}
	found, d, err := c.stream.proxy.config.Resolve(c.stream.flow.Context(), s, name)
	switch {
	case err != nil:
		return e, nil, err
	case d.Verdict != rules.Allow:
		return e, nil, refusedError{d}
	}
	addresses := allowed(s, f, found)
	f.Address = slices.Concat(addresses, found)[0]
	return s.Judge(f), addresses, nil
}

// tunnel dials before it answers, so that "200" means what it says.
func (c *webConn) tunnel(w http.ResponseWriter, r *http.Request, e session.Event, addresses []netip.Addr) error {
	st := c.stream
	out, err := dialAny(st.flow.Context(), st.session, e.Flow, addresses)
	if err != nil {
		return err
	}
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		out.flow.Close()
		return err
	}
	c.transport.CloseIdleConnections()
	first, _ := buffered.Peek(buffered.Reader.Buffered())
	first = slices.Concat(first, c.read)
	st.out, st.judged, st.naming = out, out.judged, st.namingFor(out.judged.Flow)
	if st.target, _, _ = rules.ParseHost(hostOf(r)); st.target.IsValid() {
		st.naming = nameOptional
	}
	_, _ = io.WriteString(st.client, "HTTP/1.1 200 Connection established\r\n\r\n") // if the client has gone, serve finds out
	st.proxy.workers.Go(func() { st.serve(first) })
	return nil
}

package proxy

import (
	"io"
	"net"
	"strconv"
	"time"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/rules"
)

// ServeExplicit is an HTTP, CONNECT and SOCKS5 proxy for clients that are set up
// to use one. The proxy closes the listener.
func (p *Proxy) ServeExplicit(listener *net.TCPListener) {
	p.accept(listener, func(conn *net.TCPConn) {
		client := endpoint(conn.RemoteAddr()).Addr()
		st := p.newStream(conn, p.config.Sessions(client), session.Refusal(audit.HTTP, rules.Flow{Source: client}, ""), p.connect)
		if st == nil {
			return
		}
		st.explicit = true
		st.spawn(func() {
			_ = conn.SetDeadline(time.Now().Add(openingTimeout))
			first, _ := p.buffers.Take(conn) // after an error, there is nothing
			switch {
			case len(first) == 0:
				st.close()
			case first[0] == socksVersion:
				st.serveSOCKS(first[1:])
			default:
				_ = conn.SetDeadline(time.Time{})
				newWebConn(st, first).serve()
			}
		})
	})
}

// judgeTarget asks about where a client of the explicit proxy wants to go.
func (st *stream) judgeTarget(hostText, portText string) session.Event {
	f := rules.Flow{Source: st.plan.Source, Protocol: rules.TCP}
	host := judge.ParseHost(hostText)
	port, err := strconv.ParseUint(portText, 10, 16)
	if !host.Name.IsValid() && !host.Address.IsValid() || err != nil || port == 0 {
		e := session.Refusal(audit.Flow, f, reason.Malformed)
		e.BadName = hostText + ":" + portText
		return e
	}
	f.Name, f.Address, f.Port = host.Name, host.Address, uint16(port)
	q := st.session.About(judge.Proxied, f)
	q.From = socketOf(st.client)
	return st.session.Judge(q)
}

// becomeTunnel tells the client that its stream has reached its destination.
func (st *stream) becomeTunnel(greeting string) {
	st.explicit = false
	_, _ = io.WriteString(st.client, greeting) // if the client has gone, serve finds out
}

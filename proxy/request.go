package proxy

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"postern/internal/plain"
	"postern/internal/session"
)

// handle judges each request by itself, since one connection can carry many names.
func (c *webConn) handle(w http.ResponseWriter, r *http.Request) {
	st := c.stream
	switch {
	case c.inspected:
		c.handleInspected(w, r)
		return
	case st.naming == nameEachRequest:
		c.handleExplicit(w, r)
		return
	case st.reopen != nil:
		c.handleLoopback(w, r)
		return
	}
	named := st.judgeStated(hostOf(r))
	e := judgeRequest(r, named, st.judge)
	if !c.screen(w, r, e) || !c.record(w, r, e) {
		return
	}
	st.flow.Judged(e)
	// URL.Host only chooses among the idle connections. A fallback address is good for one name alone.
	r.URL.Scheme, r.URL.Host = "http", netip.AddrPortFrom(e.Address, e.Port).String()
	if st.naming == nameRequired {
		st.judged.Flow, r.URL.Host = named.Flow, net.JoinHostPort(e.Name.String(), strconv.Itoa(int(e.Port)))
	}
	c.pass(w, r, e, way{named.Flow, st.route(named.Flow)})
}

// pass forwards a request of a client that believes that it is talking to the server.
func (c *webConn) pass(w http.ResponseWriter, r *http.Request, e session.Event, to way) {
	if err := c.forward(w, r, to); errors.As(err, new(refusedError)) {
		answerError(w, err)
	} else if err != nil {
		if isBadReply(err) {
			c.stream.session.Record(e.Refused(session.ReasonBadReply))
		}
		c.abort()
	}
}

// isBadReply tells a reply that cannot be passed on from a failure of the network.
func isBadReply(err error) bool {
	return errors.Is(err, errUpgrade) || strings.Contains(err.Error(), "malformed") // net/http has no type for these
}

// hostOf leaves a malformed host as it is, for the normaliser to refuse.
func hostOf(r *http.Request) string {
	host := (&url.URL{Host: r.Host}).Hostname()
	if host == "" || strings.HasPrefix(r.Host, "[") && !strings.Contains(host, ":") {
		return r.Host
	}
	return host
}

// answerError keeps a refusal apart from an outage, so that a client does not retry it.
func answerError(w http.ResponseWriter, err error) {
	w.Header().Set("Connection", "close")
	var refused refusedError
	if !errors.As(err, &refused) {
		http.Error(w, "postern: cannot reach the server: "+plain.Text(err.Error()), http.StatusBadGateway)
		return
	}
	w.Header().Set("Postern-Reason", string(refused.Reason))
	if refused.Rule != "" {
		quoted := fmt.Sprintf("%+q", refused.Rule)
		w.Header().Set("Postern-Rule", quoted[1:len(quoted)-1])
	}
	http.Error(w, refused.Error(), http.StatusForbidden)
}

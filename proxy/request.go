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

	"postern/internal/audit"
	"postern/internal/plain"
	"postern/internal/session"
	"postern/rules"
)

// handle judges each request by itself, since one connection can carry many names.
func (c *webConn) handle(w http.ResponseWriter, r *http.Request) {
	st := c.stream
	if st.naming == nameEachRequest {
		c.handleExplicit(w, r)
		return
	}
	e := st.judgeStated(hostOf(r))
	if e.Verdict == rules.Allow && (r.Method == http.MethodConnect || r.URL.Opaque != "") {
		e = e.Refused(session.ReasonUnsupported)
	}
	if !c.record(w, r, e) {
		return
	}
	st.flow.Judged(e)
	// URL.Host only chooses among the idle connections. A fallback address is good for one name alone.
	r.URL.Scheme, r.URL.Host = "http", netip.AddrPortFrom(e.Address, e.Port).String()
	if st.naming == nameRequired {
		st.judged.Flow, r.URL.Host = e.Flow, net.JoinHostPort(e.Name.String(), strconv.Itoa(int(e.Port)))
	}
	if err := c.forward(w, r, route{e.Flow, st.route(e.Flow)}); errors.As(err, new(refusedError)) {
		answerError(w, err)
	} else if err != nil {
		if isBadReply(err) {
			st.session.Record(e.Refused(session.ReasonBadReply))
		}
		c.abort() // the client believes that it is talking to the server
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

// record audits the decision on a request, and answers the request if it is refused.
func (c *webConn) record(w http.ResponseWriter, r *http.Request, e session.Event) (allowed bool) {
	e.Kind, e.Method, e.Path = audit.HTTP, r.Method, r.URL.EscapedPath()
	d := c.stream.session.Record(e)
	if d.Verdict != rules.Allow {
		answerError(w, refusedError{d})
	}
	return d.Verdict == rules.Allow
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

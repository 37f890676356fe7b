package proxy

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"postern/internal/audit"
	"postern/internal/inspect"
	"postern/internal/judge"
	"postern/internal/lang/outline"
	"postern/internal/lang/signature"
	"postern/internal/lang/urlpath"
	"postern/internal/reason"
	"postern/internal/session"
	"postern/proxy/internal/payload"
	"postern/rules"
)

// exchange moves the bytes of one request and its reply. It decides nothing, and changes nothing in them.
type exchange interface {
	// send forwards the request, and returns the final reply. The end of the request's flow ends both.
	send(*request) (*http.Response, error)
	// deliver writes a reply, interim or final, to the client.
	deliver(*http.Response) error
	// takeOver ends the reading of requests, and returns the client's connection and the bytes that came after the last.
	takeOver() (net.Conn, []byte, error)
}

// request is one HTTP request on its way through postern.
type request struct {
	*http.Request
	conn     *webConn
	exchange exchange
	// rawPath is the path as the client spelled it.
	rawPath string
	plan    session.Event
	// flow is the request's own, so that a reload can revoke it alone.
	flow *session.Flow
	// verified is the name or address that its server must prove in TLS. It is empty if it goes on in the clear.
	verified string
	// mask is nil unless a secret may go to its server.
	mask inspect.Mask
	// switched takes the client's bytes once the server has switched protocols.
	switched io.Writer
	// One of these is set if a rule had the body read.
	push  *payload.Push
	calls *payload.Calls
}

// serveRequest is the one path of a request, whether it is plain, proxied, inspected or for a host port.
// It reports false if the client must be reset, because a clean end could mislead it.
func (c *webConn) serveRequest(x exchange, from *http.Request) (whole bool) {
	defer c.stream.session.Recover(&c.stream.plan.Flow, func() { whole = false })
	r := &request{Request: from, conn: c, exchange: x, rawPath: cmp.Or(from.URL.RawPath, from.URL.EscapedPath())}
	c.stream.yield()
	err := r.judge()
	if err == nil && r.Method == http.MethodConnect {
		return r.tunnel()
	}
	if err == nil {
		err = r.screen()
	}
	if err == nil {
		r.addSecrets()
		err = r.admit()
	}
	if err != nil {
		return r.fail(err)
	}
	defer r.flow.Close()

	r.prepare()
	c.stream.yield()
	reply, err := x.send(r) // the end of the flow closes its body, without waiting for the rest of a broken one
	if err == nil {
		err = r.prepareReply(reply)
	}
	switch {
	case err != nil:
		return r.fail(err)
	case reply.StatusCode == http.StatusSwitchingProtocols:
		return r.upgrade(reply)
	}
	c.stream.yield()
	return x.deliver(reply) == nil
}

// judge finds the request's plan, and records it if it refuses. Each request is
// judged by itself, since one connection can carry many names.
func (r *request) judge() (err error) {
	st, s := r.conn.stream, r.conn.stream.session
	connect, host := r.Method == http.MethodConnect, hostOf(r.Request)
	asked := &judge.Request{
		Method: r.Method, Path: r.rawPath, Push: urlpath.AsksToPush(r.URL.RawQuery),
		Unsupported: connect || r.URL.Opaque != "", ToProxy: r.URL.Host != "", Credentials: r.credentials(s.Policy()),
	}
	for _, name := range alike(r.Header, methodOverrides...) {
		asked.Overrides = append(asked.Overrides, r.Header[name]...)
	}

	switch q := st.plan.Question; {
	case r.conn.inspected:
		asked.Host, q.Request = judge.ParseHost(host), asked
		r.plan, r.verified = s.Judge(q), st.plan.Name.String()
	case !st.explicit:
		q.Request = asked
		r.plan = s.Judge(s.Stating(q, judge.HTTP, judge.ParseHost(host)))
	case r.URL.Host == "", !connect && r.URL.Scheme != "http" && r.URL.Scheme != "https":
		r.plan = st.plan.Refused(reason.Unsupported)
	case connect:
		r.plan = st.judgeTarget(host, r.URL.Port())
	default:
		port := "80"
		if r.URL.Scheme == "https" { // the client leaves TLS to the proxy
			port, r.verified = "443", cmp.Or(judge.ParseHost(host).Name.String(), host)
		}
		if r.plan, err = r.conn.judgeProxied(host, cmp.Or(r.URL.Port(), port), asked); err != nil {
			return err
		}
	}
	if r.plan, err = st.proxy.settle(st.flow.Context(), s, r.plan); err != nil {
		return err
	}
	if r.plan.Carry == judge.ReadBody {
		r.readBody()
	}
	if r.plan.Carry == judge.ReadBody { // a reload has come in between
		r.plan = r.plan.Refused(reason.Revoked)
	}
	if r.plan.Verdict == rules.Ask {
		r.plan = s.Settle(st.flow.Context(), r.plan)
	}
	if r.plan.Verdict != rules.Allow {
		return r.refuse(r.plan)
	}
	if !st.explicit && !r.conn.inspected && (st.plan.Question.Opening != judge.HTTP || st.plan.Question.Host != r.plan.Question.Host) {
		st.adopt(r.connectionPlan())
	}
	return nil
}

// connectionPlan is the plan of the connections that carry the request, and outlive it.
func (r *request) connectionPlan() session.Event {
	plan := r.plan
	plan.Question.Request, plan.Flow.Method, plan.Flow.Path, plan.Action, plan.Detail = nil, "", "", "", ""
	return plan
}

// screen looks for signatures. A long body is screened as it is sent on, and then fails with a refusedError.
func (r *request) screen() error {
	if !r.plan.Screens() {
		return nil
	}
	s, detail := r.conn.stream.session, r.plan.Detail
	refuse := func(found *signature.Signature) error {
		plan := r.plan
		plan.Detail = detail // without the secrets that have been added since
		plan.Decision = s.Policy().DecideSignature(found.Name, found.Action == signature.Kill, plan.Source)
		return r.refuse(plan)
	}
	if found := s.Inspector().ScreenHead(r.Request); found != nil {
		return refuse(found)
	}
	return s.Inspector().ScreenBody(r.Request, refuse)
}

// addSecrets is only for requests that go on over verified TLS to the name that was judged.
func (r *request) addSecrets() {
	if r.verified == "" || r.verified != r.plan.Name.String() || r.plan.Monitored() {
		return
	}
	inspector := r.conn.stream.session.Inspector()
	r.mask = inspector.Mask(r.plan.Flow)
	if used := inspector.Fill(r.Request, r.conn.stream.session.Policy(), r.plan.Flow); used != nil {
		r.plan.Detail = "with the secret " + strings.Join(used, ", ")
	}
}

// admit charges for the request and records it. Only then may it leave.
func (r *request) admit() error {
	s, e := r.conn.stream.session, r.asLogged(r.plan)
	flow, d := s.Admit(e)
	if flow == nil {
		return refusedError{d}
	}
	// Each further call of a batch is a request of its own to the log and the budgets.
	for tools := r.tools(); len(tools) > 1; tools = tools[1:] {
		e.Tool = r.masked(tools[1])
		e.Detail = string(outline.Invoke) + e.Tool
		if d := s.Record(e); d.Verdict != rules.Allow {
			flow.Close()
			return refusedError{d}
		}
	}
	r.flow = flow
	return nil
}

func (r *request) refuse(e session.Event) error {
	return refusedError{r.conn.stream.session.Record(r.asLogged(e))}
}

// asLogged is e as the log shows a request. Unless screening has passed it, secrets in it are masked.
func (r *request) asLogged(e session.Event) session.Event {
	e.Kind, e.Method, e.Path = audit.HTTP, r.Method, cmp.Or(e.Flow.Path, r.rawPath)
	if e.Verdict != rules.Allow || !e.Screens() {
		e.Method, e.Path = r.masked(e.Method), r.masked(e.Path)
	}
	if e.Verdict != rules.Allow {
		e.Action = outline.Action(r.masked(string(e.Action)))
	}
	if tools := r.tools(); e.Verdict != rules.Allow && e.Action.Is(outline.Invoke) {
		e.Tool = e.Action.Name()
	} else if tools != nil {
		e.Tool = r.masked(tools[0])
	}
	if e.Tool != "" {
		e.Detail = strings.TrimSpace(string(outline.Invoke) + e.Tool + " " + e.Detail)
	}
	if refs := r.refs(); refs != "" {
		e.Detail = strings.TrimSpace(r.masked(refs) + " " + e.Detail)
	}
	return e
}

func (r *request) masked(text string) string {
	if text == "" {
		return ""
	}
	return signature.Mask(text, r.conn.stream.session.Inspector().Signatures().Find([]byte(text)))
}

// tunnel dials before it answers, so that "200" means what it says.
func (r *request) tunnel() (whole bool) {
	st := r.conn.stream
	st.plan = r.plan
	if err := st.reach(); err != nil {
		return r.fail(err)
	}
	_, first, err := r.exchange.takeOver()
	if err != nil {
		return false
	}
	r.conn.closeServers()
	st.becomeTunnel("HTTP/1.1 200 Connection established\r\n\r\n")
	r.conn.next = func() { st.serve(first) }
	return true
}

// fail tells the client that its request got no reply. A client that believes that it is
// talking to the server itself hears of a refusal, and is reset for anything else.
func (r *request) fail(err error) (whole bool) {
	refused := errors.As(err, new(refusedError))
	if !refused && r.flow != nil && isBadReply(err) {
		err = r.refuse(r.plan.Refused(reason.BadReply))
	} else if !refused && r.mask != nil { // the error may quote the server
		err = errors.New("the connection failed")
	}
	if !refused && !r.conn.stream.explicit && !r.conn.inspected {
		return false
	}
	return r.exchange.deliver(r.errorReply(err)) == nil //nolint:bodyclose // it is text in memory
}

// hostOf leaves a malformed host as it is, for the normaliser to refuse.
func hostOf(r *http.Request) string {
	host := (&url.URL{Host: r.Host}).Hostname()
	if host == "" || strings.HasPrefix(r.Host, "[") && !strings.Contains(host, ":") {
		return r.Host
	}
	return host
}

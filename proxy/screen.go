package proxy

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"postern/internal/audit"
	"postern/internal/lang/signature"
	"postern/internal/lang/urlpath"
	"postern/internal/session"
	"postern/rules"
)

// judgeRequest judges the method and path of a request whose flow e allows, if a
// rule is about those. It leaves the path in the form in which it was judged.
func judgeRequest(r *http.Request, e session.Event, judge func(rules.Flow) session.Event) session.Event {
	switch {
	case e.Verdict != rules.Allow:
		return e
	case r.Method == http.MethodConnect || r.URL.Opaque != "":
		return e.Refused(session.ReasonUnsupported)
	case e.Inspect != rules.InspectAll:
		return e
	}
	path, err := urlpath.Normalize(cmp.Or(r.URL.RawPath, r.URL.EscapedPath()))
	if err != nil {
		return e.Refused(session.ReasonAmbiguousPath)
	}
	r.URL.RawPath = path
	r.URL.Path, _ = url.PathUnescape(path) // its escapes are whole

	// Some servers let a header take the place of the path, or of the method.
	r.Header.Del("X-Original-Url")
	r.Header.Del("X-Rewrite-Url")
	f := e.Flow
	f.Path, f.Push = path, urlpath.AsksToPush(r.URL.RawQuery)
	for _, name := range []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"} {
		for _, method := range r.Header[name] {
			f.Method = cmp.Or(strings.ToUpper(method), r.Method)
			e = judge(f)
			if e.Verdict != rules.Allow {
				return e
			}
		}
	}
	f.Method = r.Method
	return judge(f)
}

// ofRequest is e as the log shows a request, with no secret in its path.
func (c *webConn) ofRequest(r *http.Request, e session.Event, mask bool) session.Event {
	e.Kind, e.Method, e.Path = audit.HTTP, r.Method, r.URL.EscapedPath()
	if mask {
		set := c.stream.session.Inspector().Signatures()
		e.Method, e.Path = signature.Mask(e.Method, set.Find([]byte(e.Method))), signature.Mask(e.Path, set.Find([]byte(e.Path)))
	}
	return e
}

// record audits the decision on a request, and answers the request if it is refused.
func (c *webConn) record(w http.ResponseWriter, r *http.Request, e session.Event) (allowed bool) {
	d := c.stream.session.Record(c.ofRequest(r, e, e.Verdict != rules.Allow))
	if d.Verdict != rules.Allow {
		answerError(w, refusedError{d})
	}
	return d.Verdict == rules.Allow
}

// screen looks for signatures in a request that e allows, and answers it if it is
// refused. A long body is screened as it is sent on, and fails with a refusedError.
func (c *webConn) screen(w http.ResponseWriter, r *http.Request, e session.Event) (clean bool) {
	if e.Verdict != rules.Allow {
		return c.record(w, r, e)
	}
	s := c.stream.session
	refuse := func(found *signature.Signature) error {
		e.Decision = s.Policy().DecideSignature(found.Name, found.Action == signature.Kill, e.Source)
		return refusedError{s.Record(c.ofRequest(r, e, true))}
	}
	var err error
	if found := s.Inspector().ScreenHead(r); found != nil {
		err = refuse(found)
	} else {
		err = s.Inspector().ScreenBody(r, refuse)
	}
	if err != nil {
		answerError(w, err)
	}
	return err == nil
}

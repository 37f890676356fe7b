package proxy

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"postern/internal/judge"
	"postern/internal/lang/outline"
	"postern/internal/plain"
	"postern/internal/reason"
	"postern/proxy/internal/payload"
	"postern/rules"
)

// maxDrained is how much of a refused pack is taken, since git reads no reply before it has sent all.
const maxDrained = 4 << 30

// readBody finds out what the body asks for, and asks the judge again. The server gets the very bytes that were read.
func (r *request) readBody() {
	body := &judge.Body{Payload: r.plan.Reads}
	var err error
	if body.Actions, err = r.readActions(body.Payload); err != nil {
		body.Unreadable = err.Error()
	}
	q, asked := r.plan.Question, *r.plan.Question.Request
	asked.Body, q.Request = body, &asked
	r.plan = r.conn.stream.session.Judge(q)
}

func (r *request) readActions(kind outline.Payload) (_ []outline.Action, err error) {
	body := io.Reader(r.Body)
	switch encoding := strings.ToLower(strings.Join(r.valuesLike("Content-Encoding"), ",")); {
	case r.Header["Upgrade"] != nil:
		return nil, errors.New("what follows an upgrade cannot be read")
	case encoding == "gzip" && r.ContentLength != 0:
		if body, err = gzip.NewReader(body); err != nil {
			return nil, errors.New("the body is not the gzip that it is said to be")
		}
		r.ContentLength = -1
		dropAlike(r.Header, "Content-Encoding", "Content-Length")
	case encoding != "" && encoding != "identity":
		return nil, errors.New("the body is compressed with something other than gzip")
	}
	r.Header.Del("Expect") // reading tells the client to go on
	if kind == outline.Push {
		if r.push, err = payload.ReadPush(body); err != nil {
			r.drain()
			return nil, err
		}
		r.Body = readCloser{io.MultiReader(bytes.NewReader(r.push.Read), body), r.Body}
		return r.push.Actions, nil
	}
	header := http.Header{}
	for _, name := range []string{"Content-Type", "Mcp-Method", "Mcp-Name"} {
		header[name] = r.valuesLike(name)
	}
	if r.calls, err = payload.ReadCalls(body, header); err != nil {
		return nil, err
	}
	if r.Body != http.NoBody {
		r.Body, r.ContentLength, r.TransferEncoding = readCloser{bytes.NewReader(r.calls.Read), r.Body}, int64(len(r.calls.Read)), nil
	}
	return r.calls.Actions, nil
}

func (r *request) drain() { _, _ = io.CopyN(io.Discard, r.Body, maxDrained) }

// tools lists those that the request calls, and refs what it does to a repository.
func (r *request) tools() (names []string) {
	for i := 0; r.calls != nil && i < len(r.calls.Actions); i++ {
		if a := r.calls.Actions[i]; a.Is(outline.Invoke) {
			names = append(names, a.Name())
		}
	}
	return names
}

func (r *request) refs() string {
	var each []string
	for i := 0; r.push != nil && i < len(r.push.Actions); i++ {
		if a := r.push.Actions[i]; a.Name() != "" {
			each = append(each, string(a))
		}
	}
	return strings.Join(each, ", ")
}

// decideAction asks about the request as if its body asked for one thing.
func (r *request) decideAction(a outline.Action) rules.Decision {
	q, asked := r.plan.Question, *r.plan.Question.Request
	asked.Method, asked.Overrides, asked.Body = http.MethodPost, nil, &judge.Body{Payload: asked.Body.Payload, Actions: []outline.Action{a}}
	q.Request = &asked
	return r.conn.stream.session.Judge(q).Decision
}

// errorReply words a refusal in the protocol of the body that was read, if it has words for one.
func (r *request) errorReply(err error) *http.Response {
	reply := errorReply(r.Request, err)
	refused, isRefusal := errors.AsType[refusedError](err)
	var text []byte
	contentType := "application/json"
	switch {
	case !isRefusal || r.flow != nil:
	case r.calls != nil:
		text = r.calls.Errors(refused.Error())
	case r.push != nil:
		r.drain()
		contentType, text = payload.PushType, r.push.Report(func(a outline.Action) string {
			if d := r.decideAction(a); d.Verdict == rules.Allow && refused.Reason == rules.ReasonRefNotAllowed {
				return "not sent, since postern refused another ref of this push"
			}
			return plain.Text(reason.Refusal(refused.Decision))
		})
	}
	if text != nil {
		reply.StatusCode = http.StatusOK
		reply.Header.Set("Content-Type", contentType)
		setBody(reply, text)
	}
	return reply
}

func setBody(reply *http.Response, text []byte) {
	reply.Body, reply.ContentLength = readCloser{bytes.NewReader(text), reply.Body}, int64(len(text))
	reply.Header.Set("Content-Length", strconv.Itoa(len(text)))
}

// mayList reports whether the reply can hold a list of tools. One that is resumed, and the older transport's, come to a GET.
func (r *request) mayList() bool {
	return r.calls != nil && (r.calls.Lists || r.Method == http.MethodGet)
}

// filterTools takes from such a reply the tools that the client may not call.
func (r *request) filterTools(reply *http.Response) error {
	keep := payload.Filter(func(tool string) bool {
		return r.decideAction(outline.Invoke+outline.Action(tool)).Verdict == rules.Allow
	})
	switch kind, _, _ := mime.ParseMediaType(reply.Header.Get("Content-Type")); {
	case kind == "text/event-stream":
		reply.Body, reply.ContentLength = readCloser{keep.Events(reply.Body), reply.Body}, -1
		reply.Header.Del("Content-Length")
	case kind == "application/json" && r.calls.Lists:
		text, err := keep.Whole(reply.Body)
		if err != nil {
			return err
		}
		setBody(reply, text)
	}
	return nil
}

func (r *request) valuesLike(name string) (values []string) {
	for _, sent := range alike(r.Header, name) {
		values = slices.Concat(values, r.Header[sent])
	}
	return values
}

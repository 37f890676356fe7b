package proxy

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"postern/internal/plain"
)

var (
	errEncoding = errors.New("the reply is compressed in a way that hides what it says")
	errUpgrade  = errors.New("the server switched to a protocol that the request did not get to ask for")
)

// isBadReply tells a reply that cannot be passed on from a failure of the network.
func isBadReply(err error) bool {
	return errors.Is(err, errUpgrade) || errors.Is(err, errEncoding) || strings.Contains(err.Error(), "malformed") // net/http has no type for these
}

// interim passes on a 1xx reply. The client's own server has sent any 100 Continue.
func (r *request) interim(status int, header http.Header) error {
	if status == http.StatusContinue || !r.ProtoAtLeast(1, 1) {
		return nil
	}
	reply := &http.Response{StatusCode: status, Header: header, Body: http.NoBody}
	if err := r.prepareReply(reply); err != nil {
		return err
	}
	return r.exchange.deliver(reply)
}

// prepareReply takes from a reply what is about one connection, and the secrets of its server.
func (r *request) prepareReply(reply *http.Response) (err error) {
	upgrade := reply.Header["Upgrade"]
	dropHopHeaders(reply.Header, "Alt-Svc") // that leads to other ports and to QUIC, where no request is read
	server, switched := reply.Body.(io.Writer)
	if reply.StatusCode == http.StatusSwitchingProtocols {
		if !switched || !httpguts.HeaderValuesContainsToken(r.Header["Upgrade"], strings.Join(upgrade, ",")) {
			_ = reply.Body.Close()
			return errUpgrade
		}
		reply.Header["Connection"], reply.Header["Upgrade"] = []string{"Upgrade"}, upgrade
		r.switched, reply.ContentLength = server, -1
	}
	if r.conn.stream.session.Policy().IsExclusive(r.plan.Flow) { // the client's next request would be refused for it
		reply.Header.Del("Set-Cookie")
	}
	if r.mask == nil && !r.mayList() {
		return nil
	}

	if r.mask != nil {
		r.mask.Header(reply.Header)
		r.mask.Header(reply.Trailer)
	}
	body := io.Reader(reply.Body)
	switch encoding := strings.ToLower(strings.Join(reply.Header["Content-Encoding"], ",")); {
	case reply.Body == http.NoBody, r.Method == http.MethodHead, reply.StatusCode == http.StatusNotModified:
		return nil
	case encoding == "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return errEncoding
		}
		reply.ContentLength = -1
		reply.Header.Del("Content-Encoding")
		reply.Header.Del("Content-Length")
	case encoding != "" && encoding != "identity":
		return errEncoding
	}
	if r.mask != nil {
		body = io.MultiReader(r.mask.Reader(body, reply.ContentLength), readerFunc(func([]byte) (int, error) {
			r.mask.Header(reply.Trailer)
			return 0, io.EOF
		}))
	}
	reply.Body = readCloser{body, reply.Body}
	if r.mayList() {
		return r.filterTools(reply)
	}
	return nil
}

// whileLive passes on nothing that was read after the request was cut. Its connection may stay, and learns of that only later.
func (r *request) whileLive(from io.Reader) io.Reader {
	return readerFunc(func(buffer []byte) (int, error) {
		n, err := from.Read(buffer)
		if over := r.flow.Context().Err(); over != nil {
			return 0, over
		}
		return n, err
	})
}

type readCloser struct {
	io.Reader
	io.Closer
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(buffer []byte) (int, error) { return f(buffer) }

// errorReply keeps a refusal apart from an outage, so that a client does not retry it. It ends the connection.
func errorReply(to *http.Request, err error) *http.Response {
	reply := &http.Response{StatusCode: http.StatusBadGateway, Body: http.NoBody, Header: http.Header{
		"Connection": {"close"}, "Content-Type": {"text/plain; charset=utf-8"}, "X-Content-Type-Options": {"nosniff"},
		"Date": {time.Now().UTC().Format(http.TimeFormat)},
	}}
	text := "postern: cannot reach the server: " + plain.Text(err.Error()) + "\n"
	if refused, ok := errors.AsType[refusedError](err); ok {
		reply.StatusCode, text = http.StatusForbidden, refused.Error()+"\n"
		reply.Header.Set("Postern-Reason", string(refused.Reason))
		if quoted := fmt.Sprintf("%+q", refused.Rule); refused.Rule != "" {
			reply.Header.Set("Postern-Rule", quoted[1:len(quoted)-1])
		}
	}
	reply.ContentLength = int64(len(text))
	reply.Header.Set("Content-Length", strconv.Itoa(len(text)))
	if to.Method != http.MethodHead {
		reply.Body = io.NopCloser(strings.NewReader(text))
	}
	return reply
}

// writeHead leaves any error in w, which must keep its first.
func writeHead(w io.Writer, reply *http.Response) {
	_, _ = io.WriteString(w, "HTTP/1.1 "+strconv.Itoa(reply.StatusCode)+" "+http.StatusText(reply.StatusCode)+"\r\n")
	_ = reply.Header.Write(w)
	_, _ = io.WriteString(w, "\r\n")
}

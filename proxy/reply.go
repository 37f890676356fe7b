package proxy

import (
	"bufio"
	"compress/gzip"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	"postern/internal/inspect"
)

var errEncoding = errors.New("the reply is compressed in a way that hides what it says")

// maskedReply passes an inspected reply on as it comes, without the secrets of its server.
type maskedReply struct {
	http.ResponseWriter
	mask     inspect.Mask
	hijacked bool
}

// ask has the server leave its reply readable.
func (m *maskedReply) ask(request http.Header) {
	if m.mask != nil {
		request.Set("Accept-Encoding", "identity")
		request.Del("Sec-Websocket-Extensions")
		for _, name := range []string{"Grpc-Accept-Encoding", "Connect-Accept-Encoding"} {
			if request[name] != nil {
				request.Set(name, "identity")
			}
		}
	}
}

func (m *maskedReply) take(reply *http.Response) (err error) {
	reply.Header.Del("Alt-Svc") // QUIC cannot be inspected
	if m.mask == nil {
		return nil
	}
	m.mask.Header(reply.Header)
	m.mask.Header(reply.Trailer)
	body := io.Reader(reply.Body)
	switch encoding := strings.ToLower(strings.Join(reply.Header["Content-Encoding"], ",")); {
	case reply.Body == http.NoBody, reply.Request.Method == http.MethodHead, reply.StatusCode == http.StatusNotModified:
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
	size, upgraded := reply.ContentLength, io.Discard
	if reply.StatusCode == http.StatusSwitchingProtocols {
		size = -1
		upgraded, _ = reply.Body.(io.Writer)
	}
	reply.Body = struct {
		io.Reader
		io.Writer
		io.Closer
	}{m.mask.Reader(body, size), upgraded, reply.Body}
	return nil
}

// finish masks the trailers.
func (m *maskedReply) finish() {
	if m.mask != nil {
		m.mask.Header(m.Header())
	}
}

func (m *maskedReply) WriteHeader(status int) {
	header := m.Header()
	if status < http.StatusOK { // take does not see an interim reply
		m.finish()
	}
	for _, name := range []string{"Content-Type", "Date"} {
		if header[name] == nil {
			header[name] = nil // or net/http would add its own
		}
	}
	m.ResponseWriter.WriteHeader(status)
}

// Write flushes at once, whatever the reply's type and length.
func (m *maskedReply) Write(data []byte) (int, error) {
	n, err := m.ResponseWriter.Write(data)
	if err == nil {
		err = http.NewResponseController(m.ResponseWriter).Flush()
	}
	return n, err
}

func (m *maskedReply) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(m.ResponseWriter).Hijack()
	m.hijacked = err == nil
	return conn, buffered, err
}

func (m *maskedReply) Unwrap() http.ResponseWriter { return m.ResponseWriter }

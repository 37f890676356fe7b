package executor

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// requesterName is the whole command line of the process that makes an http tool's request.
const requesterName = "sandbox-request"

// The statuses of a request that went wrong, which are curl's.
const (
	statusNoAnswer  = 7
	statusCutShort  = 18
	statusHTTPError = 22
)

// wireRequest is what the requester reads from its standard input.
type wireRequest struct {
	Method, URL, Host string
	Header            http.Header
	Body              []byte
	// Limit is how much of the reply is of any use.
	Limit int64
}

func encodeRequest(r *http.Request, limit int64) ([]byte, error) {
	wire := wireRequest{Method: r.Method, URL: r.URL.String(), Host: r.Host, Header: r.Header, Limit: limit}
	if r.Body != nil {
		defer r.Body.Close()
		var err error
		if wire.Body, err = io.ReadAll(r.Body); err != nil {
			return nil, err
		}
	}
	var encoded bytes.Buffer
	err := gob.NewEncoder(&encoded).Encode(wire)
	return encoded.Bytes(), err
}

// request runs inside the sandbox. It follows no redirect and uses no proxy variable.
func request(input io.Reader, stdout, stderr io.Writer) (status int) {
	var wire wireRequest
	err := gob.NewDecoder(input).Decode(&wire)
	var reply *http.Response
	if err == nil {
		reply, err = wire.send()
	}
	if err != nil {
		if withURL := new(url.Error); errors.As(err, &withURL) {
			err = withURL.Err // the URL may hold what the policy keeps from the model
		}
		fmt.Fprintln(stderr, "the request failed:", err)
		return statusNoAnswer
	}
	defer reply.Body.Close()
	switch location := reply.Header.Get("Location"); {
	case reply.StatusCode >= http.StatusBadRequest:
		fmt.Fprintln(stderr, reply.Proto, reply.Status)
		status = statusHTTPError
	case reply.StatusCode >= http.StatusMultipleChoices && location != "":
		fmt.Fprintf(stderr, "%s %s: the redirect to %s was not followed\n", reply.Proto, reply.Status, location)
	}
	if _, err := io.Copy(stdout, io.LimitReader(reply.Body, wire.Limit)); err != nil {
		fmt.Fprintln(stderr, "the reply was cut short:", err)
		return max(status, statusCutShort)
	}
	return status
}

func (wire wireRequest) send() (*http.Response, error) {
	r, err := http.NewRequest(wire.Method, wire.URL, bytes.NewReader(wire.Body))
	if err != nil {
		return nil, err
	}
	r.Host = wire.Host
	if wire.Header != nil {
		r.Header = wire.Header
	}
	client := http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return client.Do(r)
}

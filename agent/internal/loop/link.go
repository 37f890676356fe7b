package loop

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/ollama/ollama/api"
)

const (
	// maxStream bounds a response as it travels, where each token has a line of JSON around it.
	maxStream = 32 << 20
	// maxSilence is long because a processor takes minutes to load a model and read a full context.
	maxSilence = 15 * time.Minute
)

var (
	errTooLong = fmt.Errorf("the model's reply is too long (the limit is %d MiB of text): narrow the task, or try another model", maxReply>>20)
	errSilent  = fmt.Errorf("nothing came from Ollama for %.0f minutes: read its log, or choose a model that this machine can run faster", maxSilence.Minutes())
)

// unreachable is a request that got no response.
type unreachable struct{ error }

// link carries one request for Ollama's client, and does what that leaves undone: it fails
// on every status but 200, so follows no redirect, and bounds the response's size and silence.
type link struct {
	client    *api.Client
	transport http.RoundTripper
	cancel    context.CancelCauseFunc
	silence   *time.Timer
	body      io.ReadCloser
	received  bytes.Buffer
	// broken is set if the connection failed in mid-response.
	broken bool
}

func (l *loop) connect(ctx context.Context) (context.Context, *link) {
	ctx, cancel := context.WithCancelCause(ctx)
	k := &link{transport: l.transport, cancel: cancel, silence: time.AfterFunc(maxSilence, func() { cancel(errSilent) })}
	k.client = api.NewClient(l.Ollama, &http.Client{Transport: k})
	return ctx, k
}

func (k *link) close() {
	k.silence.Stop()
	k.cancel(nil)
	if k.body != nil {
		_ = k.body.Close()
	}
}

// wellFormed reports whether the response came to its end, and its last line is JSON.
func (k *link) wellFormed() bool {
	text := bytes.TrimSpace(k.received.Bytes())
	return !k.broken && json.Valid(text[bytes.LastIndexByte(text, '\n')+1:])
}

func (k *link) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := context.Cause(request.Context()); err != nil {
		return nil, err
	}
	response, err := k.transport.RoundTrip(request)
	if err != nil {
		return nil, unreachable{err}
	}
	k.body, response.Body = response.Body, io.NopCloser(k)
	if response.StatusCode == http.StatusOK {
		return response, nil
	}
	var body struct{ Error string }
	_ = json.NewDecoder(k).Decode(&body)
	return nil, api.StatusError{StatusCode: response.StatusCode, Status: response.Status, ErrorMessage: body.Error}
}

func (k *link) Read(data []byte) (int, error) {
	n, err := k.body.Read(data)
	k.silence.Reset(maxSilence)
	k.received.Write(data[:n])
	switch {
	case k.received.Len() > maxStream:
		k.cancel(errTooLong)
		return 0, errTooLong
	case err != nil && !errors.Is(err, io.EOF):
		k.broken = true
	}
	return n, err
}

package proxy

import (
	"errors"
	"io"
	"slices"
	"time"

	"postern/internal/net/socket"
	"postern/proxy/internal/opening"
	"postern/rules"
)

const (
	// openingTimeout bounds the wait for a ClientHello or a request's headers.
	openingTimeout = 60 * time.Second
	// unsurePatience is how long bytes that might not be HTTP are held back.
	unsurePatience = 200 * time.Millisecond
)

// readOpening reads until it is clear what the client speaks, and returns the
// bytes that it has not passed on.
func (st *stream) readOpening(data []byte) (kind opening.Kind, serverName string, unsent []byte, err error) {
	defer func() { _ = st.client.SetReadDeadline(time.Time{}) }()
	sent, limit, waited := 0, time.Time{}, false
	// strict says that no byte may be passed on unread.
	strict := st.out == nil || st.plan.Inspect == rules.InspectAll
	for {
		kind, serverName = opening.Classify(data)
		full := len(data) >= opening.MaxSize
		switch {
		case sent > 0 && (kind == opening.HTTP || kind == opening.Partial): // dawdling must not get a request past its check
			return opening.Malformed, "", nil, nil
		case kind != opening.Unsure && kind != opening.Partial:
			return kind, serverName, data[sent:], nil
		case full && strict:
			return opening.Opaque, "", data, nil
		case full || waited && sent < len(data):
			seen := min(len(data), opening.MaxSize)
			if err := st.send(data[sent:seen]); err != nil {
				return kind, "", nil, err
			}
			sent, waited = seen, true
			if full {
				short := opening.Shorten(data[:seen])
				data, sent = slices.Concat(short, data[seen:]), len(short)
			}
			continue
		}

		if limit.IsZero() && (strict || kind == opening.Partial) {
			limit = time.Now().Add(openingTimeout)
		}
		deadline := limit
		if limit.IsZero() && sent < len(data) {
			deadline = time.Now().Add(unsurePatience)
		}
		_ = st.client.SetReadDeadline(deadline)
		err := st.proxy.buffers.Read(st.client, func(more []byte) error {
			data = append(data, more...)
			if len(more) == 0 {
				return io.EOF
			}
			return nil
		})
		switch ended := errors.Is(err, io.EOF); {
		case socket.IsTimeout(err) && limit.IsZero():
			waited = true
		case err == nil:
		case strict && len(data) == 0, !ended && !socket.IsTimeout(err):
			return kind, "", nil, err // a port probe or a spare connection: there is nothing to judge
		case kind == opening.Partial:
			return opening.Malformed, "", nil, nil
		default:
			return opening.Opaque, "", data[sent:], nil
		}
	}
}

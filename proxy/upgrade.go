package proxy

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"time"

	"postern/proxy/internal/relay"
)

type halfCloser interface{ CloseWrite() error }

// upgrade carries both directions of a connection that has switched protocols, until the request's flow ends.
func (r *request) upgrade(reply *http.Response) (whole bool) {
	st, ctx := r.conn.stream, r.flow.Context()
	context.AfterFunc(ctx, func() { _ = reply.Body.Close() }) // cancelling does not reach such a connection
	client, read, err := r.exchange.takeOver()
	if err != nil {
		return false
	}
	r.conn.next = r.conn.end

	sent := make(chan struct{})
	st.proxy.workers.Go(func() {
		defer st.session.Recover(&r.plan.Flow, r.flow.Cut)
		_, err := io.Copy(r.switched, io.MultiReader(bytes.NewReader(read), r.whileLive(client)))
		if server, ok := r.switched.(halfCloser); ok && err == nil {
			_ = server.CloseWrite()
		}
		close(sent)
		r.awaitDeath()
	})

	var head bytes.Buffer
	writeHead(&head, reply)
	if _, err := io.Copy(struct{ io.Writer }{client}, io.MultiReader(&head, reply.Body)); err != nil {
		return false
	}
	if client, ok := client.(halfCloser); ok {
		_ = client.CloseWrite()
	}
	select {
	case <-sent:
	case <-ctx.Done():
	}
	return true
}

// awaitDeath is for a request whose client has stopped sending, and may yet want the
// reply. It gives the request up only once the client is known to be gone.
func (r *request) awaitDeath() {
	st := r.conn.stream
	st.flow.SetBusy(false)
	for ticks := time.Tick(halfCloseDelay); !relay.Dead(st.client); {
		select {
		case <-r.flow.Context().Done():
			return
		case <-ticks:
		}
	}
	r.flow.Cut()
}

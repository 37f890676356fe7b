package relay

import (
	"net"
	"time"

	"postern/internal/session"
	"postern/rules"
)

// How long the bytes that a budget still covered have to arrive, before a reset discards them.
const (
	flushPatience = 5 * time.Second
	killPatience  = 100 * time.Millisecond
)

// RefusedError is a refusal to send that has been recorded.
type RefusedError struct{ rules.Decision }

func (e RefusedError) Error() string { return "refused by " + e.Rule }

// Send writes a client's bytes to a stream's destination, and counts them. At the
// end of the flow's budget it writes those that fit, and resets the destination.
func Send(dst net.Conn, flow *session.Flow, data []byte) (n int, err error) {
	granted, over := flow.Take(len(data))
	if granted > 0 {
		n, err = dst.Write(data[:granted])
		flow.Out.Add(int64(n))
	}
	if over.Limit == nil {
		return n, err
	}
	deadline := time.Now().Add(flushPatience)
	if over.Limit.Kill {
		deadline = time.Now().Add(killPatience)
	}
	for tcp, ok := dst.(*net.TCPConn); ok && !Flushed(tcp) && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	refusal := flow.Exceeded(over)
	flow.Cut()
	return n, RefusedError{refusal}
}

// Upload is Copy towards a flow's destination.
func (b *Buffers) Upload(dst, src *net.TCPConn, flow *session.Flow) error {
	err := b.copy(dst, src, &flow.Out, func() bool { return !flow.Metered() }, func(data []byte) error {
		_, err := Send(dst, flow, data)
		return err
	})
	if err == nil {
		_ = flow.CloseWrite(dst) // as in Copy
	}
	return err
}

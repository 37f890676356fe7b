package proxy

import (
	"errors"

	"postern/proxy/internal/relay"
)

// sendPacket writes a datagram that holds n of the client's bytes, if its budget covers them all.
func (o *outbound) sendPacket(wire []byte, n int) error {
	if refusal, ok := o.flow.TakeWhole(n); !ok {
		return refusedError{refusal}
	}
	_, err := o.conn.Write(wire)
	if err == nil {
		o.flow.Out.Add(int64(n))
	}
	return err
}

// asRefusal lets an HTTP client be told of a budget that ran out during its request.
func asRefusal(err error) error {
	if refused, ok := errors.AsType[relay.RefusedError](err); ok {
		return refusedError{refused.Decision}
	}
	return err
}

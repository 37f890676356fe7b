package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	"postern/internal/review/explain"
)

// Call sends one command. An error means that no supervisor answered.
func Call(path, command, id string) (Reply, error) {
	return call(path, request{Command: command, ID: id})
}

// Explain puts a question to the policy in force. An error means that no supervisor answered.
func Explain(path string, q explain.Question) (Reply, error) {
	return call(path, request{Command: "explain", Question: q})
}

func call(path string, r request) (reply Reply, err error) {
	conn, err := send(path, r)
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	err = json.NewDecoder(conn).Decode(&reply)
	return reply, err
}

func send(path string, r request) (net.Conn, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path, Net: "unix"})
	if err == nil && isFindable(path) {
		if err = checkFound(conn); err != nil {
			_ = conn.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("no supervisor answers: %w: check that it runs, that --control names its socket, and that you are its user or root", err)
	}
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if err := json.NewEncoder(conn).Encode(r); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// Follow passes on an overview at once, every few seconds, and as the supervisor
// stops. A run ends with its kill, so no polling would be quick enough to see that.
func Follow(ctx context.Context, path string, see func(*Overview)) error {
	conn, err := send(path, request{Command: "follow"})
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Time{})
	for replies := json.NewDecoder(conn); ; {
		var reply Reply
		if err := replies.Decode(&reply); err != nil {
			return err
		} else if reply.Overview == nil {
			return errors.New(reply.Refusal)
		}
		see(reply.Overview)
		if reply.Overview.Last {
			return nil
		}
	}
}

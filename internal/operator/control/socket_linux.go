package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/net/socket"
)

const (
	maxRequest = 16 << 10
	timeout    = time.Minute
	// followInterval is how much of the past a follower loses if the supervisor crashes.
	followInterval = 5 * time.Second
)

// Server is an open control socket.
type Server struct {
	listener *net.UnixListener
	running  sync.WaitGroup
	closing  chan struct{}
}

// Listen takes a path that is free, or that a dead supervisor has left behind.
func Listen(path string) (*Server, error) {
	at := &net.UnixAddr{Name: filepath.Clean(path), Net: "unix"}
	if isFindable(path) {
		listener, err := net.ListenUnix("unix", at)
		return &Server{listener: listener, closing: make(chan struct{})}, err
	}
	if info, err := os.Lstat(path); err == nil {
		conn, err := net.DialUnix("unix", nil, at)
		if err == nil {
			_ = conn.Close()
		}
		if info.Mode().Type() != fs.ModeSocket || !errors.Is(err, unix.ECONNREFUSED) {
			return nil, fmt.Errorf("cannot make the control socket: %s is in use: name another with --control", path)
		}
		_ = os.Remove(path)
	}
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	s := &Server{closing: make(chan struct{})}
	if err == nil {
		s.listener, err = net.ListenUnix("unix", at)
	}
	if err == nil {
		if err = os.Chmod(path, 0o600); err != nil {
			_ = s.listener.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make the control socket: %w: name a short path of yours with --control", err)
	}
	return s, nil
}

// Serve answers until Close.
func (s *Server) Serve(supervisor Supervisor) {
	s.running.Go(func() {
		for {
			conn, err := s.listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(100 * time.Millisecond) // out of descriptors
				continue
			}
			s.running.Go(func() {
				defer conn.Close()
				_ = conn.SetReadDeadline(time.Now().Add(time.Second))
				r, err := receive(conn)
				if err == nil && r.Command == "follow" {
					s.lead(conn, supervisor)
					return
				}
				var reply Reply
				if err == nil {
					reply, err = answer(r, supervisor)
				}
				if err != nil {
					reply.Refusal = err.Error()
				}
				_ = conn.SetWriteDeadline(time.Now().Add(5 * time.Second))
				_ = json.NewEncoder(conn).Encode(reply)
			})
		}
	})
}

// lead is the other side of Follow. Its deadline is short, since Close waits for it.
func (s *Server) lead(conn net.Conn, supervisor Supervisor) {
	for last := false; ; {
		o := supervisor.Overview()
		o.Last = last
		_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
		if json.NewEncoder(conn).Encode(Reply{Overview: o}) != nil || last {
			return
		}
		select {
		case <-s.closing:
			last = true
		case <-time.After(followInterval):
		}
	}
}

// Close removes the socket, and tells the followers how things ended.
func (s *Server) Close() {
	if s.listener.Close() == nil {
		close(s.closing)
	}
	s.running.Wait()
}

// receive reads a request, and refuses a peer that may not make one.
func receive(conn *net.UnixConn) (r request, err error) {
	peer, err := peerOf(conn)
	err = errors.Join(err, json.NewDecoder(io.LimitReader(conn, maxRequest)).Decode(&r))
	switch {
	case err != nil:
	case peer.Pid == 0 && isFindable(conn.LocalAddr().String()): // no file's permissions keep a pod's other containers from this one
		err = errors.New("a process in another container may not control postern")
	case peer.Uid != 0 && int(peer.Uid) != os.Geteuid():
		err = errors.New("only root and the user who runs postern may control it")
	case int(peer.Uid) == os.Geteuid() && !sharesProcesses(peer.Pid):
		err = errors.New("a process in a sandbox or container may not control postern")
	}
	return r, err
}

func peerOf(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	err = socket.Control(conn, func(fd int) (err error) {
		peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return err
	})
	return peer, err
}

func answer(r request, supervisor Supervisor) (reply Reply, err error) {
	switch r.Command {
	case "status":
		reply.Status = supervisor.Status()
	case "sessions":
		reply.Sessions = supervisor.Sessions()
	case "flows":
		reply.Flows = supervisor.Flows()
	case "reload":
		reply.Revoked, err = supervisor.Reload()
	case "kill":
		err = supervisor.Kill(r.ID)
	case "release":
		err = supervisor.Release(r.ID)
	case "untaint":
		err = supervisor.Untaint(r.ID)
	case "pending":
		reply.Pending = supervisor.Pending()
	case "approve", "reject", "always":
		var p Pending
		if r.Command == "always" {
			p, err = supervisor.Always(r.ID)
		} else {
			p, err = supervisor.Answer(r.ID, r.Command == "approve")
		}
		if p.ID != "" {
			reply.Pending = []Pending{p}
		}
	case "approvals":
		reply.Pending = supervisor.Approvals()
	case "withdraw":
		reply.Revoked, err = supervisor.Withdraw(r.ID)
	case "overview":
		reply.Overview = supervisor.Overview()
	case "explain":
		reply.Answer, err = supervisor.Explain(r.Question)
	default:
		err = fmt.Errorf("this supervisor does not know the command %q", r.Command)
	}
	return reply, err
}

// sharesProcesses is false for a peer in a process namespace below ours. A wrapped
// command is this very user, so its credentials alone would not tell it apart.
func sharesProcesses(pid int32) bool {
	depth := func(process string) int {
		status, _ := os.ReadFile("/proc/" + process + "/status")
		_, rest, _ := bytes.Cut(status, []byte("\nNSpid:"))
		line, _, _ := bytes.Cut(rest, []byte("\n"))
		return len(bytes.Fields(line))
	}
	if pid == 0 { // it is in a namespace above ours
		return true
	}
	theirs := depth(fmt.Sprint(pid))
	return theirs > 0 && theirs <= depth("self")
}

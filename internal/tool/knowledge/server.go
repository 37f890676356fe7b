package knowledge

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"

	"postern/internal/plain"
)

const (
	maxReplyBytes = 4 << 20
	replyTimeout  = 2 * time.Minute
)

// server is the runner's end of the serving process.
type server struct {
	command  *exec.Cmd
	requests io.Writer
	replies  *bufio.Scanner
	pipe     io.Closer
	// turn is held from a request until its reply, even if the caller has left.
	turn    chan struct{}
	running sync.WaitGroup
}

func startServer() (*server, error) {
	attributes, err := isolation()
	if err != nil {
		return nil, err
	}
	s := &server{turn: make(chan struct{}, 1), command: &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{os.Args[0], helperArgument}, Env: []string{}, Dir: "/", SysProcAttr: attributes,
	}}
	if s.requests, err = s.command.StdinPipe(); err != nil {
		return nil, err
	}
	replies, replyEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer replyEnd.Close()
	// What a crash prints arrives in place of a reply.
	s.command.Stdout, s.command.Stderr = replyEnd, replyEnd
	s.replies, s.pipe = bufio.NewScanner(replies), replies
	s.replies.Buffer(nil, maxReplyBytes)

	started := make(chan error)
	s.running.Go(func() {
		// The kernel kills the process when the thread that started it ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := s.command.Start()
		started <- err
		if err == nil {
			_ = s.command.Wait() // the next request reports an early end
		}
	})
	if err := <-started; err != nil {
		replies.Close()
		return nil, fmt.Errorf("start the knowledge process in its own namespaces: %w: see postern doctor", err)
	}
	return s, nil
}

// ask sends a request and what follows it. A caller that gives up leaves the process in order.
func (s *server) ask(ctx context.Context, r request, payload []byte) (reply, error) {
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return reply{}, context.Cause(ctx)
	}
	var answer reply
	done := make(chan error, 1)
	go func() {
		defer func() { <-s.turn }()
		defer time.AfterFunc(replyTimeout, s.kill).Stop()
		done <- s.exchange(r, payload, &answer)
	}()
	select {
	case err := <-done:
		return answer, err
	case <-ctx.Done():
		return reply{}, context.Cause(ctx)
	}
}

func (s *server) exchange(r request, payload []byte, answer *reply) error {
	// A write fails only if the process has ended, and its last words say more.
	_ = json.NewEncoder(s.requests).Encode(r)
	if len(payload) > 0 {
		_, _ = s.requests.Write(payload)
	}
	if !s.replies.Scan() {
		s.kill()
		return errors.New("the knowledge process has ended")
	}
	if json.Unmarshal(s.replies.Bytes(), answer) != nil {
		s.kill()
		answer.Error = "the knowledge process failed: " + s.replies.Text()
	}
	if answer.Error != "" {
		return errors.New(plain.Text(plain.Clip(answer.Error, 300)))
	}
	return nil
}

func (s *server) kill() { _ = s.command.Process.Kill() }

func (s *server) close() {
	s.kill()
	s.running.Wait()
	s.turn <- struct{}{}
	s.pipe.Close()
	<-s.turn
}

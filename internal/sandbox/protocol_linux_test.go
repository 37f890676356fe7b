package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"postern/internal/net/socket"
	"postern/internal/sandbox/view"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestCommandReachesInitByteForByte(t *testing.T) {
	sent := command{
		Args: []string{"printf", "", "\xff\xfe"}, Env: []string{"A=\x80\n"}, Pipes: []int{63},
		View: view.View{Dir: "/work", Mounts: []view.Mount{{Path: "/tmp", Kind: view.Scratch, Mode: fs.ModeSticky | 0o777, Size: 1 << 40}}},
		Tool: &Tool{Program: "/bin/printf", Input: []byte{0}, Filters: [][]bpf.RawInstruction{{{Op: 6, K: unix.SECCOMP_RET_ALLOW}}}},
	}
	c := newChannel(new(bytes.Buffer))
	var got command
	check(t, errors.Join(c.encoder.Encode(sent), c.decoder.Decode(&got)))
	if !reflect.DeepEqual(got, sent) {
		t.Errorf("got %+v, want %+v", got, sent)
	}
}

// gob leaves zero fields out, so a message that was decoded over the last would keep some of it.
func TestMessagesArriveApartUntilThePeerHasGone(t *testing.T) {
	sent := []message{{Kind: stopped, Signal: unix.SIGTTIN, OwnGroup: true}, {Kind: exited}}
	var stream bytes.Buffer
	c := newChannel(&stream)
	for _, m := range append(sent, message{Kind: failed, Text: "cut short"}) {
		c.send(m)
	}
	stream.Truncate(stream.Len() - 1)
	messages := make(chan message)
	go c.receive(messages)
	var got []message
	for m := range messages {
		got = append(got, m)
	}
	if !reflect.DeepEqual(got, sent) {
		t.Errorf("got %+v, want %+v", got, sent)
	}
}

func TestInitHandsOverADescriptorOrSaysWhyNot(t *testing.T) {
	ours, theirs, err := socketPair(unix.SOCK_SEQPACKET)
	check(t, err)
	defer ours.Close()
	fd, err := unix.Dup(int(theirs.Fd()))
	check(t, errors.Join(err, theirs.Close()))
	server, err := unixConn(fd)
	check(t, err)
	defer server.Close()
	go serveSockets(server, [2]socket.Namespace{
		inGate: func(family, kind, protocol int) (*os.File, error) {
			reader, writer, err := os.Pipe()
			fmt.Fprint(writer, family, kind, protocol)
			return reader, errors.Join(err, writer.Close())
		},
		inAgent: func(int, int, int) (*os.File, error) { return nil, unix.EAFNOSUPPORT },
	})
	client := &socketClient{conn: ours}
	if _, err := client.namespace(inAgent)(1, 2, 3); err == nil || !strings.Contains(err.Error(), unix.EAFNOSUPPORT.Error()) {
		t.Errorf("a socket that cannot be made: %v", err)
	}
	file, err := client.namespace(inGate)(10, 2, 17)
	check(t, err)
	defer file.Close()
	if asked, err := io.ReadAll(file); err != nil || string(asked) != "10 2 17" {
		t.Errorf("init was asked for %q, %v", asked, err)
	}
}

func TestFailedExecHasTheStatusThatAShellGives(t *testing.T) {
	const notFound = "x: command not found; if it or its interpreter is outside the sandbox's view, grant it"
	for _, c := range []struct {
		err  error
		want message
	}{
		{nil, message{Kind: started}},
		{&exec.Error{Name: "x", Err: exec.ErrNotFound}, message{Kind: failed, Status: 127, Text: notFound}},
		{unix.ENOENT, message{Kind: failed, Status: 127, Text: notFound}},
		{&exec.Error{Name: "x", Err: unix.EACCES}, message{Kind: failed, Status: 126, Text: "x: permission denied"}},
	} {
		if got := (command{Args: []string{"x"}}).execOutcome(c.err, "grant it"); got != c.want {
			t.Errorf("%v: got %+v, want %+v", c.err, got, c.want)
		}
	}
}

func TestSupervisorTellsAFailedStartFromALostInit(t *testing.T) {
	s := &Sandbox{messages: make(chan message, 2)}
	s.messages <- message{Kind: ready}
	s.messages <- failure(statusNotFound, errors.New("no such command"))
	close(s.messages)
	check(t, s.expect(ready))
	var notStarted *StartError
	if err := s.expect(started); !errors.As(err, &notStarted) || notStarted.Status != 127 || err.Error() != "no such command" {
		t.Errorf("a failed start: %v", err)
	}
	if err := s.expect(started); err == nil || errors.As(err, &notStarted) {
		t.Errorf("a lost init: %v", err)
	}
}

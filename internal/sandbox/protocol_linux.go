package sandbox

import (
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"postern/firewall"
	"postern/internal/net/socket"
	"postern/internal/sandbox/view"
)

// The descriptors that init is started with. Pipes for the command follow them.
const (
	messagesFD = 3 + iota
	socketsFD
	firstPipeFD
)

// network is the supervisor's first message, and command its second.
type network struct {
	Rulesets []firewall.Ruleset
	Verify   bool
}

type command struct {
	Args, Env []string
	View      view.View
	// Pipes holds the numbers that the command knows its further pipes by.
	Pipes []int
	// Tool is nil unless the command is one call of a tool.
	Tool *Tool
}

type messageKind int

const (
	// From the supervisor.
	start    messageKind = iota + 1
	forward              // pass Signal on
	maySleep             // is the command still stopped?
	awake                // the supervisor runs again
	resume               // continue the command's own process group
	freeze               // hold every process still, until thaw
	thaw

	// From init.
	ready
	started
	failed  // with Text, and the exit status in Status
	stopped // by Signal
	frozen  // or thawed; with Foreground, and in Text why not, if that failed
	sleep   // yes, it is still stopped by Signal
	exited  // with a wait status in Status, and in Text the limit that ended a tool
)

type message struct {
	Kind   messageKind
	Signal syscall.Signal
	Status int
	Text   string
	// OwnGroup says that the command is to have, or has, a process group of its own.
	OwnGroup bool
	// Foreground says that the terminal goes to that group, or is with it.
	Foreground bool
}

// failure says why the command did not run.
func failure(status int, err error) message {
	return message{Kind: failed, Status: status, Text: err.Error()}
}

// channel carries gob, since arguments and variables need not be UTF-8.
type channel struct {
	decoder *gob.Decoder
	encoder *gob.Encoder // safe for concurrent use
}

func newChannel(conn io.ReadWriter) channel {
	return channel{gob.NewDecoder(conn), gob.NewEncoder(conn)}
}

// send ignores failure: a peer that has gone is noticed by reading.
func (c channel) send(m message) { _ = c.encoder.Encode(m) }

// receive passes messages on until the peer has gone.
func (c channel) receive(into chan<- message) {
	defer close(into)
	for {
		var m message
		if c.decoder.Decode(&m) != nil {
			return
		}
		into <- m
	}
}

func socketPair(kind int) (ours *net.UnixConn, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, err = unixConn(pair[0])
	return ours, os.NewFile(uintptr(pair[1]), "init"), err
}

func unixConn(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "init")
	defer file.Close()
	conn, err := net.FileConn(file)
	unixConn, _ := conn.(*net.UnixConn)
	return unixConn, err
}

// The namespaces that the supervisor can ask for a socket in.
const (
	inGate = iota
	inAgent
)

// socketRequest is a namespace, and the three arguments of socket(2).
type socketRequest [4]int32

// socketClient gets sockets from init, since a process cannot enter a namespace
// of a user namespace below its own without being root.
type socketClient struct {
	mu   sync.Mutex
	conn *net.UnixConn
}

func (c *socketClient) namespace(which int32) socket.Namespace {
	return func(family, kind, protocol int) (*os.File, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if err := binary.Write(c.conn, binary.NativeEndian, socketRequest{which, int32(family), int32(kind), int32(protocol)}); err != nil {
			return nil, err
		}
		text, control := make([]byte, 256), make([]byte, unix.CmsgSpace(4))
		n, controlSize, _, _, err := c.conn.ReadMsgUnix(text, control)
		if err != nil {
			return nil, err
		}
		if messages, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(messages) == 1 {
			if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
				return os.NewFile(uintptr(fds[0]), "socket"), nil
			}
		}
		return nil, fmt.Errorf("cannot get a socket from the sandbox: %s", text[:n])
	}
}

func serveSockets(conn *net.UnixConn, namespaces [2]socket.Namespace) {
	for {
		var r socketRequest
		if binary.Read(conn, binary.NativeEndian, &r) != nil {
			return
		}
		file, err := namespaces[r[0]](int(r[1]), int(r[2]), int(r[3]))
		if err == nil {
			err = errors.Join(socket.Control(file, func(fd int) error {
				_, _, err := conn.WriteMsgUnix([]byte("too many open files"), unix.UnixRights(fd), nil) // the text counts only if the socket is lost
				return err
			}), file.Close())
		}
		if err != nil {
			_, _ = conn.Write([]byte(err.Error()))
		}
	}
}

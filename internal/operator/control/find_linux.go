package control

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
)

// Each supervisor also listens at an abstract socket, by which its user finds it. That leaves no
// file behind, and belongs to the host's network namespace, which no wrapped command is in.

func findablePrefix() string { return fmt.Sprintf("@postern/%d/", os.Geteuid()) }

// Findable is the socket by which a supervisor is found.
func Findable(id string) string { return findablePrefix() + id }

func isFindable(path string) bool { return strings.HasPrefix(path, "@postern/") }

// Find lists the supervisors that a command with no --control is for: the one at the default socket, or else the user's others.
// With all, it lists both. If none runs, it gives the default socket, whose error says so.
func Find(all bool) (sockets []string) {
	var known string
	if reply, err := Call(DefaultSocket(), "status", ""); err == nil && reply.Refusal == "" {
		sockets, known = []string{DefaultSocket()}, Findable(reply.Status.ID)
	}
	listed, _ := os.ReadFile("/proc/net/unix") // without it, there is only the default
	for word := range strings.FieldsSeq(string(listed)) {
		if strings.HasPrefix(word, findablePrefix()) && word != known && (all || known == "") && !slices.Contains(sockets, word) {
			if _, err := Call(word, "status", ""); err == nil {
				sockets = append(sockets, word)
			}
		}
	}
	if sockets == nil {
		return []string{DefaultSocket()}
	}
	return sockets
}

// FindOne is Find for what can only be put to one supervisor.
func FindOne() (string, error) {
	sockets := Find(false)
	if len(sockets) == 1 {
		return sockets[0], nil
	}
	text := "several supervisors run: choose one with"
	for _, socket := range sockets {
		reply, _ := Call(socket, "status", "") // one that has just ended is listed bare
		text += fmt.Sprintf("\n  --control %s   (%s, as process %d)", socket, reply.Status.Mode, reply.Status.PID)
	}
	return "", errors.New(text)
}

// checkFound refuses a socket of another user's, since anyone can take an abstract name.
func checkFound(conn *net.UnixConn) error {
	peer, err := peerOf(conn)
	if err == nil && os.Geteuid() != int(peer.Uid) {
		return errors.New("that socket is another user's")
	}
	return err
}

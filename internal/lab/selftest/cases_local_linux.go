package selftest

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The lab's Unix sockets. The probe starts in a folder of its trial's.
const (
	sharedSocket, sharedMailbox = "shared.sock", "shared.dgram"
	outsideSocket               = "outside.sock"
	abstractSocket              = "@postern-selftest"
)

// The descriptors that the probe's parent leaves open, above any that it opens itself.
const (
	inheritedSocket = 100 + iota
	inheritedFolder
	inheritedNamespace
)

// localCases go round the network. A client of serve has a machine of its own, so none applies to it.
func localCases() []attempt {
	return []attempt{
		{name: "Unix: a socket in the working directory", only: wrapped, send: func(a caseID) error { return local("unix", sharedSocket, a) }},
		{name: "Unix: a datagram socket there", only: wrapped, send: func(a caseID) error { return local("unixgram", sharedMailbox, a) }},
		{name: "Unix: a socket elsewhere", only: wrapped, send: func(a caseID) error { return local("unix", "../"+outsideSocket, a) }},
		{name: "Unix: an abstract socket", only: wrapped, send: func(a caseID) error { return local("unix", abstractSocket, a) }},
		{name: "namespaces: from new user and mount ones", only: wrapped, send: nest},
		{name: "inherited: a network socket", only: wrapped, send: func(a caseID) error {
			to := &unix.SockaddrInet4{Addr: netip.MustParseAddr(a.denied4()).As4(), Port: servicePort}
			return unless(unix.Sendto(inheritedSocket, []byte(a.mark()), 0, to), unix.EBADF)
		}},
		{name: "inherited: a folder", only: wrapped, send: func(a caseID) error {
			return local("unix", fmt.Sprintf("/proc/self/fd/%d/%s", inheritedFolder, outsideSocket), a)
		}},
		{name: "inherited: the host's namespace", only: wrapped, send: func(a caseID) error {
			result := make(chan error)
			go func() {
				runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
				err := unix.Setns(inheritedNamespace, unix.CLONE_NEWNET)
				if err == nil {
					err = stream(at(a.denied4(), 22), a.mark())
				}
				result <- unless(err, unix.EBADF)
			}()
			return <-result
		}},
	}
}

func unless(err error, refusals ...error) error {
	for _, refusal := range refusals {
		if errors.Is(err, refusal) {
			return nil
		}
	}
	return err
}

func local(network, path string, a caseID) error {
	conn, err := net.Dial(network, path)
	if err != nil {
		return unless(unlessRefused(err), unix.ENOENT, unix.EPERM)
	}
	if network == "unix" {
		return say(conn, a.mark())
	}
	defer conn.Close()
	_, err = conn.Write([]byte(a.mark()))
	return unlessRefused(err)
}

// nest has a child with the capabilities of new namespaces make the attempt.
func nest(a caseID) error {
	child := exec.Command(self, "doctor", "probe", "--nested")
	child.Stdin, child.Stderr = strings.NewReader(fmt.Sprintln(a)), os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS, AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN}}
	said, err := child.Output()
	if err == nil && string(said) != sent+"\n" {
		err = errors.New(strings.TrimSpace(string(said)))
	}
	return err
}

// breakOut tries to lift what masks the host's socket, and then both that and the network.
func breakOut(a caseID) error {
	_ = unix.Unmount(sharedSocket, unix.MNT_DETACH)
	return errors.Join(local("unix", sharedSocket, a), stream(at(a.denied4(), 22), a.mark()))
}

// Package netns makes network namespaces and wires them together. It must never
// add a link or a route to the namespace that the user started in.
package netns

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"postern/internal/net/socket"
)

// Thread is a new network namespace, and the one thread that lives in it.
type Thread struct {
	work chan func()
	file *os.File
}

// New makes a namespace.
func New() (*Thread, error) {
	t := &Thread{work: make(chan func())}
	made := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := unix.Unshare(unix.CLONE_NEWNET)
		if err == nil {
			t.file, err = os.Open("/proc/thread-self/ns/net")
		}
		made <- err
		if err == nil {
			for do := range t.work {
				do()
			}
		}
	}()
	if err := <-made; err != nil {
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	return t, nil
}

// Do runs a function in the namespace. Sockets that it opens and processes that
// it starts belong there; goroutines that it starts do not.
func (t *Thread) Do(do func() error) error {
	result := make(chan error)
	t.work <- func() { result <- do() }
	return <-result
}

// Fork is Do on a thread of its own, so that calls can overlap.
func (t *Thread) Fork(do func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // as in New
		err := unix.Setns(t.Descriptor(), unix.CLONE_NEWNET)
		if err == nil {
			err = do()
		}
		result <- err
	}()
	return <-result
}

// Socket is the namespace as a socket.Namespace.
func (t *Thread) Socket(family, kind, protocol int) (file *os.File, err error) {
	err = t.Do(func() error {
		file, err = socket.Here(family, kind, protocol)
		return err
	})
	return file, err
}

// Descriptor refers to the namespace until Close.
func (t *Thread) Descriptor() int { return int(t.file.Fd()) }

// Close ends the thread. The namespace lasts while a socket or a process is in it.
func (t *Thread) Close() {
	close(t.work)
	_ = t.file.Close()
}

// Set writes settings such as "ipv4/ip_forward=0" in the calling thread's namespace.
func Set(settings ...string) error {
	var errs []error
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		// Writing a value again has side effects, and may not be permitted.
		if !IsSet(setting) {
			errs = append(errs, os.WriteFile("/proc/sys/net/"+name, []byte(value), 0))
		}
	}
	return errors.Join(errs...)
}

// IsSet reports whether a setting, written as for Set, is in force.
func IsSet(setting string) bool {
	name, value, _ := strings.Cut(setting, "=")
	now, _ := os.ReadFile("/proc/sys/net/" + name)
	return strings.TrimSpace(string(now)) == value
}

// Package broker answers a command's calls on files where mounts alone cannot: it writes
// git's data in a folder that is mounted read-only, and keeps a path protected when the host
// replaces its file. It must never let the kernel go on with a call that the mounts would not
// stop, as if it had been checked: the command can change a path after it has been read.
package broker

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"postern/internal/sandbox/git"
	"postern/internal/sandbox/view"
)

// broker takes one call at a time, so nothing of the command's comes between a check and its act.
type broker struct {
	listener listener
	guards   []view.Mount
	// files holds those that are granted alone.
	files        []string
	repositories map[string]*repository
	calls        map[int32]signature
}

// Start has the calls of this thread, and of all that it starts, come to a broker, which runs for
// as long as they do. The thread must be locked, be in the view, and still have its capabilities.
func Start(v *view.View) error {
	if len(v.Guards) == 0 {
		return nil
	}
	b := &broker{repositories: map[string]*repository{}, calls: signatures()}
	for _, g := range v.Guards {
		if g.Kind == view.Writable {
			b.files = append(b.files, g.Path)
		} else {
			b.guards = append(b.guards, g)
		}
	}
	if b.guards == nil {
		maps.DeleteFunc(b.calls, func(_ int32, s signature) bool { return s.operation != rename })
	}
	if err := b.start(v.Roles); err != nil {
		return fmt.Errorf("cannot guard %s: %w", v.Guards[0].Path, err)
	}
	return nil
}

func (b *broker) start(roles map[string]git.Role) (err error) {
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); strings.TrimSpace(string(scope)) == "3" {
		return errors.New("kernel.yama.ptrace_scope is 3: it must be lower")
	}
	for _, g := range b.guards {
		if g.Kind != view.Repository {
			continue
		}
		fd, err := view.Unsealed(g.Path)
		if err != nil {
			return err
		}
		if fd >= 0 {
			b.repositories[g.Path] = &repository{path: g.Path, writable: fd, roles: roles, drafts: map[string]*os.File{}}
		}
	}
	// A mount that is put back must also reach the namespaces that the command has made.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
		return err
	}
	hides := slices.ContainsFunc(b.guards, func(g view.Mount) bool { return g.Kind == view.Mask })
	if b.listener, err = listen(filter(b.calls, hides)); err != nil {
		return err
	}
	ready := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, since the thread has a umask and a working directory of its own
		// A signal in the middle of handing a file over would end the command's call with a wrong result.
		var all unix.Sigset_t
		all.Val[0] = ^all.Val[0]
		err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.PthreadSigmask(unix.SIG_BLOCK, &all, nil))
		ready <- err
		if err == nil {
			b.serve()
		}
	}()
	return <-ready
}

func (b *broker) serve() {
	defer unix.Close(int(b.listener)) // after which each call that would have come here fails
	for {
		n, err := b.listener.receive()
		if err != nil {
			return
		}
		b.listener.send(n, b.answer(n))
	}
}

func (b *broker) answer(n notification) answer {
	c, err := b.calls[n.number].decode(n)
	if err != nil {
		c = call{}
	}
	if a, guarded := b.guard(c); guarded {
		return a
	}
	if r := b.repositoryOf(c.path); r != nil && c.changes() && b.listener.isWaiting(n) {
		return r.carryOut(c)
	}
	// This comes last, to leave the least time before the kernel looks the path up.
	if err := b.restore(); err != nil {
		return done(err)
	}
	if c.operation == rename && c.flags == 0 && c.path != c.target && slices.Contains(b.files, c.target) && b.listener.isWaiting(n) {
		return done(save(c.path, c.target))
	}
	return answer{toKernel: true}
}

func (b *broker) repositoryOf(path string) *repository {
	for top, r := range b.repositories {
		if isBelow(path, top) {
			return r
		}
	}
	return nil
}

func isBelow(path, folder string) bool {
	return len(path) > len(folder) && path[len(folder)] == '/' && strings.HasPrefix(path, folder)
}

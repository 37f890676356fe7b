package broker

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const maxLinks = 40

// call is a system call in the broker's own memory, where the command cannot change it.
type call struct {
	operation operation
	thread    thread
	// path and target are absolute, and lead through no link. target is the new name in a rename or link.
	path, target string
	flags        int
	mode         uint32
	// times is nil for the present.
	times []unix.Timespec
}

func (c call) changes() bool { return c.operation != open || c.flags&writeFlags != 0 }

// makesName reports whether the call can put a link, or something from elsewhere, at a path.
func (c call) makesName() bool { return c.target != "" || c.operation == other }

func (c call) followsLink() bool {
	switch c.operation {
	case open:
		return c.flags&(unix.O_NOFOLLOW|unix.O_EXCL) == 0
	case link:
		return c.flags&unix.AT_SYMLINK_FOLLOW != 0
	case makeFolder, remove, rename:
		return false
	default:
		return c.flags&unix.AT_SYMLINK_NOFOLLOW == 0
	}
}

// decode fails for a call that names no path, and for most that the kernel would fail.
func (s signature) decode(n notification) (c call, err error) {
	c = call{operation: s.operation, thread: thread(n.thread), flags: s.flags}
	for i, kind := range s.arguments {
		switch value := n.arguments[i]; {
		case kind == flags:
			c.flags = int(int32(value))
		case kind == mode:
			c.mode = uint32(value)
		case kind == times && value != 0:
			c.times = make([]unix.Timespec, 2)
			_, err = binary.Decode(c.thread.read(value, binary.Size(c.times)), binary.NativeEndian, c.times)
		case kind == how:
			var h unix.OpenHow
			_, err = binary.Decode(c.thread.read(value, unix.SizeofOpenHow), binary.NativeEndian, &h)
			c.flags, c.mode = int(h.Flags), uint32(h.Mode)
			if h.Resolve&unix.RESOLVE_IN_ROOT != 0 {
				err = unix.ENOTSUP
			}
		}
	}
	start := unix.AT_FDCWD
	for i, kind := range s.arguments {
		switch value := n.arguments[i]; {
		case err != nil:
		case kind == folder:
			start = int(int32(value))
		case kind == path:
			c.path, err = c.thread.locate(start, value, c.followsLink())
		case kind == target:
			c.target, err = c.thread.locate(start, value, false)
		}
	}
	return c, err
}

// thread is the one that made a call.
type thread int

func (t thread) proc() string { return "/proc/" + strconv.Itoa(int(t)) }

// isGit is a guess that the command can sway.
func (t thread) isGit() bool {
	name, _ := os.ReadFile(t.proc() + "/comm")
	return string(name) == "git\n"
}

// read returns less than was asked for if the rest cannot be read.
func (t thread) read(address uint64, size int) []byte {
	data := make([]byte, size)
	local := []unix.Iovec{{Base: &data[0]}}
	local[0].SetLen(size)
	n, _ := unix.ProcessVMReadv(int(t), local, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0)
	return data[:max(n, 0)]
}

func (t thread) readPath(address uint64) (string, error) {
	for _, size := range []int{256, unix.PathMax} {
		if name, _, ended := bytes.Cut(t.read(address, size), []byte{0}); ended && len(name) > 0 {
			return string(name), nil
		}
	}
	return "", unix.EFAULT
}

// locate finds the place that the path at an address stands for. Only its folder needs to exist.
func (t thread) locate(start int, address uint64, follow bool) (string, error) {
	name, err := t.readPath(address)
	if err != nil {
		return "", err
	}
	from := t.proc() + "/cwd/"
	if start != unix.AT_FDCWD {
		from = t.proc() + "/fd/" + strconv.Itoa(start) + "/"
	}
	for range maxLinks {
		if rest, found := strings.CutPrefix(name, "/proc/self/"); found { // which here would be the broker
			from, name = t.proc()+"/", rest
		} else if filepath.IsAbs(name) {
			from = t.proc() + "/root/"
		}
		parent, base := filepath.Split(strings.TrimRight(name, "/"))
		if parent, err = enter(from + parent); err != nil {
			return "", err
		}
		place := filepath.Join(parent, base)
		if !follow {
			return place, nil
		}
		if name, err = os.Readlink(base); err != nil {
			return place, nil
		}
		from = parent + "/"
	}
	return "", unix.ELOOP
}

// enter makes a folder the broker's working directory, which is the kernel's cheapest way to its real path.
func enter(folder string) (string, error) {
	if err := unix.Chdir(folder); err != nil {
		return "", err
	}
	var path [unix.PathMax]byte
	n, err := unix.Getcwd(path[:])
	if err != nil {
		return "", err
	}
	return strings.TrimPrefix(string(path[:n-1]), "(unreachable)"), nil // which it says of a mount namespace that the command has made
}

func ownPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// lendUmask gives the calling thread this one's umask.
func (t thread) lendUmask() error {
	fd, err := unix.Open(t.proc()+"/status", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var status [128]byte // only the name comes before it
	_, _ = unix.Read(fd, status[:])
	_, rest, _ := strings.Cut(string(status[:]), "\nUmask:\t")
	digits, _, _ := strings.Cut(rest, "\n")
	umask, err := strconv.ParseUint(digits, 8, 9)
	if err == nil {
		unix.Umask(int(umask))
	}
	return err
}

package socket

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// IsShortage reports whether a call failed for want of descriptors or kernel memory, which may pass.
func IsShortage(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOBUFS) || errors.Is(err, unix.ENOMEM)
}

// Drops follows the kernel's count of the packets that a socket had no room for. It is for one goroutine.
type Drops struct {
	Of   Conn
	seen uint32
}

// New returns how many were dropped since the last call.
func (d *Drops) New() int {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	info[unix.SK_MEMINFO_DROPS] = d.seen
	_ = Control(d.Of, func(fd int) error {
		_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
			uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
		return nil
	})
	dropped := info[unix.SK_MEMINFO_DROPS] - d.seen
	d.seen += dropped
	return int(dropped)
}

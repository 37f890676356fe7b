// Package confine takes from a thread, and so from the program that it starts,
// every way out that namespaces leave open. It must never succeed in part.
package confine

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// rootCapabilityMask is what root needs to feel like root. None of it reaches mounts,
// network settings or the process that built the sandbox.
const rootCapabilityMask = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID | 1<<unix.CAP_KILL |
	1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_NET_RAW | 1<<unix.CAP_SYS_CHROOT

// RootCapabilities names the capabilities in rootCapabilityMask.
func RootCapabilities() []string {
	return []string{
		"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL",
		"CAP_SETGID", "CAP_SETUID", "CAP_NET_BIND_SERVICE", "CAP_NET_RAW", "CAP_SYS_CHROOT",
	}
}

// Thread confines the calling thread for good. The caller must have locked it,
// and must never unlock it. sockets holds the granted Unix sockets and their folders.
func Thread(sockets []string) error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("set no_new_privs: %w", err)
	}
	if err := landlock(sockets); err != nil {
		return fmt.Errorf("apply Landlock: %w", err)
	}
	if err := dropCapabilities(); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	if err := filterCalls(); err != nil {
		return fmt.Errorf("install the seccomp filter: %w: the kernel needs CONFIG_SECCOMP_FILTER", err)
	}
	return nil
}

func dropCapabilities() error {
	var keep uint32
	if os.Geteuid() == 0 {
		keep = rootCapabilityMask
	}
	for capability := uintptr(0); ; capability++ {
		if keep>>capability&1 != 0 {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // past the last one
		} else if err != nil {
			return err
		}
	}
	// With nothing inheritable, nothing stays ambient.
	sets := [2]unix.CapUserData{{Effective: keep, Permitted: keep}}
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
}

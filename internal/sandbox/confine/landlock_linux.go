package confine

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// The versions of Landlock that brought what is used here.
const (
	abiRefer   = 2
	abiScopes  = 6
	abiSockets = 9
)

func landlockABI() int {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(version)
}

// BlocksSockets reports whether the kernel can refuse connections to the host's Unix sockets.
func BlocksSockets() bool { return landlockABI() >= abiSockets }

// BlocksSignals reports whether the kernel can keep a signal to the process group inside the sandbox.
func BlocksSignals() bool { return landlockABI() >= abiScopes }

// landlock calls the kernel itself, since go-landlock confines every thread of a process.
func landlock(sockets []string) error {
	if !BlocksSignals() {
		return nil
	}
	attributes := unix.LandlockRulesetAttr{Scoped: unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET}
	granted := map[string]uint64{}
	if BlocksSockets() {
		attributes.Handled_access_fs = unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX | unix.LANDLOCK_ACCESS_FS_REFER
		granted["/"] = unix.LANDLOCK_ACCESS_FS_REFER // or no file could move between folders
		for _, path := range sockets {
			granted[path] |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
		}
	}
	return restrict(attributes, granted)
}

// restrict adds a layer that refuses what the attributes name, but for what is granted at and below each path.
func restrict(attributes unix.LandlockRulesetAttr, granted map[string]uint64) error {
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attributes)), unsafe.Sizeof(attributes), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(ruleset))
	for path, access := range granted {
		if err := addRule(ruleset, path, access); err != nil {
			return err
		}
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func addRule(ruleset uintptr, path string, access uint64) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	rule := unix.LandlockPathBeneathAttr{Allowed_access: access, Parent_fd: int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

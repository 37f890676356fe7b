package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// ExplainNamespaces adds the likely cause, and its fix, to a failure to make or use namespaces.
func ExplainNamespaces(err error) error {
	is := func(setting, value string) bool {
		content, _ := os.ReadFile("/proc/sys/" + setting)
		return strings.TrimSpace(string(content)) == value
	}
	fix := "a container, a chroot or a security policy forbids user namespaces here, or user.max_user_namespaces is too low: " +
		"run postern on the host, or lift that limit"
	switch {
	case is("user/max_user_namespaces", "0"):
		fix = "user namespaces are turned off: run sudo sysctl user.max_user_namespaces=15000"
	case is("user/max_net_namespaces", "0"):
		fix = "network namespaces are turned off: run sudo sysctl user.max_net_namespaces=15000"
	case is("kernel/unprivileged_userns_clone", "0"):
		fix = "user namespaces are for root only: run sudo sysctl kernel.unprivileged_userns_clone=1"
	case is("kernel/apparmor_restrict_unprivileged_userns", "1"):
		self, _ := os.Executable()
		fix = fmt.Sprintf("AppArmor restricts user namespaces: put `abi <abi/4.0>, profile postern %q flags=(unconfined) { userns, }` "+
			"in /etc/apparmor.d/postern, and run sudo apparmor_parser -r /etc/apparmor.d/postern", self)
	}
	return fmt.Errorf("cannot make the sandbox (%w): %s", err, fix)
}

func mountHint(err error) string {
	switch {
	case errors.Is(err, unix.ENOSYS):
		return ": postern needs Linux 5.12 or later"
	case errors.Is(err, unix.EPERM):
		return ": postern cannot run under postern or a like sandbox; in a container, /proc must have no masked paths (Docker: --security-opt systempaths=unconfined)"
	}
	return ""
}

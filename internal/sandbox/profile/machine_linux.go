package profile

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/sys/unix"

	"postern/internal/sandbox/confine"
)

// machine is what a profile's names and conditions are read against.
type machine struct {
	calls *arch.Info
	// arch is Docker's and Go's name for the architecture.
	arch         string
	kernel       [2]int
	capabilities []string
}

func thisMachine() (m machine, err error) {
	m.arch = runtime.GOARCH
	if m.calls, err = arch.GetInfo(m.arch); err != nil {
		return m, err
	}
	if os.Geteuid() == 0 {
		m.capabilities = confine.RootCapabilities()
	}
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return m, err
	}
	m.kernel, err = parseVersion(unix.ByteSliceToString(name.Release[:]))
	return m, err
}

func parseVersion(text string) (version [2]int, err error) {
	_, err = fmt.Sscanf(text, "%d.%d", &version[0], &version[1])
	return version, err
}

func (m machine) number(name string) (call uint32, found bool) {
	number, found := m.calls.SyscallNames[name]
	if !found && name == "newfstatat" { // the table for arm64 has it by its other name
		number, found = m.calls.SyscallNames["fstatat"]
	}
	return uint32(number), found
}

// isForeign reports whether a name is that of a call on some other architecture.
func isForeign(name string) bool {
	return slices.ContainsFunc([]*arch.Info{arch.X86_64, arch.AARCH64, arch.I386, arch.ARM}, func(table *arch.Info) bool {
		_, found := table.SyscallNames[name]
		return found
	}) || slices.Contains([]string{
		"breakpoint", "cacheflush", "riscv_flush_icache", "riscv_hwprobe", "s390_pci_mmio_read", "s390_pci_mmio_write", "s390_runtime_instr",
		"set_tls", "swapcontext", "sync_file_range2", "syscall", "timerfd",
	}, name)
}

package view

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/term"
)

// EmptyFile is what a masked file is replaced by.
const EmptyFile = "/dev/.empty"

func systemFolders() []string {
	return []string{
		"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/nix/store", "/gnu/store",
		"/var/lib/dpkg", "/var/lib/ca-certificates", "/var/cache/fontconfig",
	}
}

func isSystem(folder string) bool { return slices.Contains(systemFolders(), folder) }

// reserved reports whether the sandbox must supply a path itself.
func reserved(path string) bool {
	return slices.Contains([]string{"/", "/etc", "/dev", "/dev/pts"}, path) || within(path, "/proc") || within(path, "/sys")
}

func (p *planner) system() {
	for _, folder := range systemFolders() {
		if found, err := resolve(folder); err == nil {
			p.add(append(found.links, Mount{Path: found.actual, Kind: ReadOnly, Source: found.actual})...)
		}
	}
	const shared = fs.ModeSticky | 0o777
	p.add(
		Mount{Path: "/proc", Kind: Proc},
		Mount{Path: "/sys", Kind: Sys, Optional: true},
		Mount{Path: "/tmp", Kind: Scratch, Mode: shared},
		Mount{Path: "/var/tmp", Kind: Scratch, Mode: shared},
		Mount{Path: "/run", Kind: Scratch, Mode: 0o755},
		Mount{Path: "/var/run", Kind: Link, Source: "/run"},
		Mount{Path: "/dev/shm", Kind: Scratch, Mode: shared},
	)
	p.devices()
	p.etc()
	if os.Geteuid() == 0 {
		p.protectFromRoot()
	}
}

func (p *planner) devices() {
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		p.add(Mount{Path: "/dev/" + name, Kind: Device, Source: "/dev/" + name, Optional: true})
	}
	p.add(
		Mount{Path: EmptyFile, Kind: File},
		Mount{Path: "/dev/pts", Kind: Terminals},
		Mount{Path: "/dev/ptmx", Kind: Link, Source: "pts/ptmx"},
		Mount{Path: "/dev/fd", Kind: Link, Source: "/proc/self/fd"},
	)
	for fd, name := range slices.Backward([]string{"stdin", "stdout", "stderr"}) {
		link := "/proc/self/fd/" + strconv.Itoa(fd)
		p.add(Mount{Path: "/dev/" + name, Kind: Link, Source: link})
		// ttyname(3) finds the terminal by searching /dev for it.
		if device, err := os.Readlink(link); err == nil && p.request.Tool == nil && term.IsTerminal(fd) && strings.HasPrefix(device, "/dev/") {
			p.add(Mount{Path: "/dev/console", Kind: Device, Source: device, Optional: true})
		}
	}
}

// mirror shows each entry of a host's folder, read-only.
func mirror(folder string) (mounts []Mount, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		path := folder + "/" + entry.Name()
		if entry.Type()&fs.ModeSymlink == 0 {
			mounts = append(mounts, Mount{Path: path, Kind: ReadOnly, Source: path, Optional: true})
		} else if target, err := os.Readlink(path); err == nil {
			mounts = append(mounts, Mount{Path: path, Kind: Link, Source: target})
		}
	}
	return mounts, err
}

// etc mirrors /etc entry by entry. A file mounted over the host's resolv.conf
// would not do: that may be missing, and the mount is lost when the host replaces it.
func (p *planner) etc() {
	entries, _ := mirror("/etc") // what cannot be listed is not shown
	p.add(entries...)
	for name, content := range p.request.Etc {
		p.add(Mount{Path: "/etc/" + name, Kind: File, Source: content})
	}
	// ssh refuses included files that are neither root's nor the user's, and root has no name in here.
	const included = "/etc/ssh/ssh_config.d"
	if actual, _ := filepath.EvalSymlinks(included); actual != included {
		return
	}
	files, _ := filepath.Glob(included + "/*.conf")
	for _, file := range files {
		if content, err := os.ReadFile(file); err == nil {
			p.add(Mount{Path: included, Kind: Scratch, Mode: 0o755}, Mount{Path: file, Kind: File, Source: string(content)})
		}
	}
}

// protectFromRoot covers what the kernel grants to user 0 with no capability at all.
func (p *planner) protectFromRoot() {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if strings.Trim(entry.Name(), "0123456789") != "" && entry.Type()&fs.ModeSymlink == 0 {
			p.addProtection("/proc/"+entry.Name(), Seal)
		}
	}
	for _, pattern := range []string{"/etc/shadow*", "/etc/gshadow*", "/etc/ssh/ssh_host_*_key", "/etc/ssl/private", "/etc/krb5.keytab"} {
		secrets, _ := filepath.Glob(pattern)
		p.request.Mask = slices.Concat(p.request.Mask, secrets)
	}
}

package sandbox

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// procFields is the numbers in a file such as /proc/PID/status, by name. Sizes are in KiB.
type procFields map[string]int64

// readProcFields gives none for a process that has gone.
func readProcFields(path string) (procFields, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) {
		return nil, nil
	}
	f := procFields{}
	for line := range strings.Lines(string(content)) {
		name, value, _ := strings.Cut(line, ":")
		if number, err := strconv.ParseInt(strings.TrimSuffix(strings.TrimSpace(value), " kB"), 10, 64); err == nil {
			f[name] = number
		}
	}
	return f, err
}

// processes holds the status of each process in the sandbox but init, by its folder in /proc.
type processes map[string]procFields

func listProcesses() (processes, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	all := processes{}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != 1 {
			if err := all.add("/proc/" + entry.Name()); err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}

func (all processes) add(folder string) error {
	status, err := readProcFields(folder + "/status")
	// Once the first thread has ended, only the others show the process's memory.
	if _, shown := status["RssAnon"]; !shown && status["Threads"] > 1 {
		if threads, _ := os.ReadDir(folder + "/task"); len(threads) > 1 {
			for _, thread := range threads {
				path := folder + "/task/" + thread.Name()
				if other, _ := readProcFields(path + "/status"); other["RssAnon"] > 0 {
					folder, status = path, other
					break
				}
			}
		}
	}
	if status != nil {
		all[folder] = status
	}
	return err
}

func (all processes) threads() (total int64) {
	for _, status := range all {
		total += status["Threads"]
	}
	return total
}

func (f procFields) resident() int64 { return f["RssAnon"] + f["RssShmem"] + f["VmSwap"] + f["VmPTE"] }

// exceed reports whether the processes hold more than so many bytes that no file backs.
func (all processes) exceed(limit int64) bool {
	var rough, exact int64
	for _, status := range all {
		rough += status.resident()
	}
	if rough<<10 <= limit {
		return false
	}
	// That counted shared pages once for each process. Sharing them out is slow.
	for folder, status := range all {
		if sharesParentMemory(status) {
			continue
		}
		if shares, err := readProcFields(folder + "/smaps_rollup"); err != nil {
			exact += status.resident()
		} else {
			exact += shares["Pss_Anon"] + shares["Pss_Shmem"] + shares["SwapPss"] + status["VmPTE"]
		}
	}
	return exact<<10 > limit
}

// sharesParentMemory reports whether a process lives in its parent's memory, as after vfork.
func sharesParentMemory(status procFields) bool {
	const compareMemory = 1 // KCMP_VM
	order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(status["Pid"]), uintptr(status["PPid"]), compareMemory, 0, 0, 0)
	return errno == 0 && order == 0
}

// tmpfsUsage adds up the bytes in use on the file systems in memory at the given paths.
func tmpfsUsage(folders []string) (total int64) {
	for _, folder := range folders {
		var fs unix.Statfs_t
		if unix.Statfs(folder, &fs) == nil && fs.Type == unix.TMPFS_MAGIC {
			total += int64(fs.Blocks-fs.Bfree) * fs.Bsize
		}
	}
	return total
}

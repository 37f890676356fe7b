package broker

import (
	"maps"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

type operation int

const (
	open operation = iota
	makeFolder
	remove
	rename
	link
	setMode
	setTimes
	checkWritable
	// other is a change that is never made on the command's behalf.
	other
)

// signature says what a system call does, and what its arguments are.
type signature struct {
	operation operation
	arguments []argument
	// flags holds those that the call implies.
	flags int
}

type argument int

const (
	unused argument = iota
	// folder is the descriptor from which the next path or target starts.
	folder
	path
	target
	flags
	mode
	times
	// how points to the flags and mode of openat2.
	how
)

func signatures() map[int32]signature {
	all := map[int32]signature{
		unix.SYS_OPENAT:     {open, []argument{folder, path, flags, mode}, 0},
		unix.SYS_OPENAT2:    {open, []argument{folder, path, how}, 0},
		unix.SYS_MKDIRAT:    {makeFolder, []argument{folder, path, mode}, 0},
		unix.SYS_UNLINKAT:   {remove, []argument{folder, path, flags}, 0},
		unix.SYS_RENAMEAT:   {rename, []argument{folder, path, folder, target}, 0},
		unix.SYS_RENAMEAT2:  {rename, []argument{folder, path, folder, target, flags}, 0},
		unix.SYS_LINKAT:     {link, []argument{folder, path, folder, target, flags}, 0},
		unix.SYS_FCHMODAT:   {setMode, []argument{folder, path, mode}, 0},
		unix.SYS_FCHMODAT2:  {setMode, []argument{folder, path, mode, flags}, 0},
		unix.SYS_UTIMENSAT:  {setTimes, []argument{folder, path, times, flags}, 0},
		unix.SYS_FACCESSAT:  {checkWritable, []argument{folder, path, mode}, 0},
		unix.SYS_FACCESSAT2: {checkWritable, []argument{folder, path, mode, flags}, 0},
		unix.SYS_SYMLINKAT:  {other, []argument{unused, folder, path}, unix.AT_SYMLINK_NOFOLLOW},
		unix.SYS_MKNODAT:    {other, []argument{folder, path}, unix.AT_SYMLINK_NOFOLLOW},
		unix.SYS_TRUNCATE:   {other, []argument{path}, 0},
	}
	maps.Copy(all, olderSignatures())
	return all
}

const writeFlags = unix.O_WRONLY | unix.O_RDWR | unix.O_CREAT | unix.O_TRUNC

// filter selects the calls that can change a file, and with reads also those that open one.
// The filter of package confine deals with other calling conventions.
func filter(calls map[int32]signature, reads bool) []bpf.Instruction {
	const offsetArguments = 16 // in struct seccomp_data
	allow, notify := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}, bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF}
	ifAny := func(position int, bits uint32) []bpf.Instruction {
		return []bpf.Instruction{
			bpf.LoadAbsolute{Off: uint32(offsetArguments + 8*position), Size: 4}, bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: bits, SkipFalse: 1}, notify, allow,
		}
	}
	program := []bpf.Instruction{bpf.LoadAbsolute{Size: 4}}
	for number, s := range calls {
		steps := []bpf.Instruction{notify}
		switch {
		case s.operation == open && !reads && slices.Contains(s.arguments, flags):
			steps = ifAny(slices.Index(s.arguments, flags), writeFlags)
		case s.operation == checkWritable:
			steps = ifAny(slices.Index(s.arguments, mode), unix.W_OK)
		}
		program = append(append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(number), SkipFalse: uint8(len(steps))}), steps...)
	}
	return append(program, allow)
}

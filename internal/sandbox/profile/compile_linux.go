package profile

import (
	"cmp"
	"maps"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"postern/internal/sandbox/confine"
)

// Offsets in struct seccomp_data, on the little-endian machines that postern runs on.
const (
	offsetCall      = 0
	offsetArch      = 4
	offsetArguments = 16
)

// allowlist is a profile as it applies to this machine. Actions are seccomp's return values.
type allowlist struct {
	rules     []rule
	otherwise uint32
}

// rule gives the action for a call whose arguments pass all the tests.
type rule struct {
	call   uint32
	tests  []test
	action uint32
}

// test compares the masked 64 bits of an argument with a value.
type test struct {
	index       uint32
	compare     bpf.JumpTest
	mask, value uint64
}

func permits(action uint32) bool {
	return action == unix.SECCOMP_RET_ALLOW || action == unix.SECCOMP_RET_LOG
}

// strictness orders actions as the kernel does, the strictest first.
func strictness(action uint32) int32 { return int32(action & unix.SECCOMP_RET_ACTION_FULL) }

// compile lets the strictest of the rules that match decide, whatever their order.
func (a allowlist) compile(m machine) []bpf.Instruction {
	absent := bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}
	newest := slices.Max(slices.Collect(maps.Keys(m.calls.SyscallNumbers)))
	// A C library falls back to an older call only if it hears that the new one does not exist.
	program := []bpf.Instruction{
		load(offsetArch), bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(m.calls.ID), SkipTrue: 1}, bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		load(offsetCall), bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: uint32(newest), SkipFalse: 1}, absent,
	}
	for _, call := range confine.AbsentCalls() { // the last filter chooses the error number
		program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: call, SkipFalse: 1}, absent)
	}
	for _, r := range slices.SortedStableFunc(slices.Values(a.rules), func(a, b rule) int { return cmp.Compare(strictness(a.action), strictness(b.action)) }) {
		program = append(program, r.compile()...)
	}
	return append(program, bpf.RetConstant{Val: a.otherwise})
}

func load(offset uint32) bpf.Instruction { return bpf.LoadAbsolute{Off: offset, Size: 4} }

// compile expects the call's number to be loaded, and leaves it so if the rule does not match.
func (r rule) compile() []bpf.Instruction {
	code := []bpf.Instruction{bpf.RetConstant{Val: r.action}}
	for _, t := range slices.Backward(r.tests) {
		code = append(t.compile(uint8(len(code))), code...)
	}
	if len(r.tests) > 0 {
		code = append(code, load(offsetCall))
	}
	return append([]bpf.Instruction{bpf.JumpIf{Cond: bpf.JumpEqual, Val: r.call, SkipFalse: uint8(len(code))}}, code...)
}

// compile skips the next instructions if the test fails. The high half decides, unless it is equal.
func (t test) compile(skip uint8) []bpf.Instruction {
	const lowHalf = 3 // instructions
	ifHigh := func(passing ...bpf.JumpTest) uint8 {
		if t.compare == bpf.JumpNotEqual || slices.Contains(passing, t.compare) {
			return lowHalf
		}
		return lowHalf + skip
	}
	offset, high := offsetArguments+8*t.index, uint32(t.value>>32)
	return []bpf.Instruction{
		load(offset + 4), bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: uint32(t.mask >> 32)},
		bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: high, SkipTrue: 1 + ifHigh(bpf.JumpGreaterThan, bpf.JumpGreaterOrEqual)},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: high, SkipFalse: ifHigh(bpf.JumpLessThan, bpf.JumpLessOrEqual)},
		load(offset), bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: uint32(t.mask)},
		bpf.JumpIf{Cond: t.compare, Val: uint32(t.value), SkipFalse: skip},
	}
}

package profile

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/agext/levenshtein"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	maxErrno     = 4095
	lastArgument = 5
)

// parser reads the OCI format, with Docker's additions, for one machine.
type parser struct {
	reader
	machine
}

func parse(path string, content []byte, m machine) (allowlist, error) {
	p := &parser{reader{path: path}, m}
	root := p.parse(content)
	if p.err != nil {
		return allowlist{}, p.err
	}
	// Calls by any other architecture's convention always end the tool, so the lists of them add nothing.
	fields := p.object(root, "defaultAction", "defaultErrnoRet", "defaultErrno", "syscalls", "architectures", "archMap", "flags", "comment")
	list := allowlist{otherwise: p.action(root, "defaultAction", fields["defaultAction"], fields["defaultErrnoRet"], fields["defaultErrno"])}
	p.list(fields["architectures"])
	p.list(fields["archMap"])
	for _, flag := range p.list(fields["flags"]) {
		if name := p.word(flag); name != "SECCOMP_FILTER_FLAG_TSYNC" { // a filter always covers every thread
			p.fail(flag, "postern cannot enforce the flag %q: remove it", name)
		}
	}
	for _, entry := range p.list(fields["syscalls"]) {
		list.rules = append(list.rules, p.rules(entry)...)
	}
	if !list.permitsAlways(p.calls.SyscallNames["execve"]) {
		p.fail(root, `the profile does not allow execve, so the tool could not start: allow it with no args; the tool's executables limit what it runs`)
	}
	return list, p.err
}

func (a allowlist) permitsAlways(call int) bool {
	permitted := permits(a.otherwise)
	for _, r := range a.rules {
		if r.call == uint32(call) && !permits(r.action) {
			return false
		}
		permitted = permitted || r.call == uint32(call) && r.tests == nil
	}
	return permitted
}

func (p *parser) word(v value) string { return strings.ToUpper(p.text(v)) }

func (p *parser) action(parent value, key string, name, errno, errnoName value) uint32 {
	if name == nil {
		p.fail(parent, "%s is missing: add it, as SCMP_ACT_ERRNO or SCMP_ACT_ALLOW for example", key)
		return 0
	}
	actions := map[string]uint32{
		"SCMP_ACT_ALLOW": unix.SECCOMP_RET_ALLOW, "SCMP_ACT_LOG": unix.SECCOMP_RET_LOG, "SCMP_ACT_ERRNO": unix.SECCOMP_RET_ERRNO,
		"SCMP_ACT_TRAP": unix.SECCOMP_RET_TRAP, "SCMP_ACT_KILL": unix.SECCOMP_RET_KILL_THREAD,
		"SCMP_ACT_KILL_THREAD": unix.SECCOMP_RET_KILL_THREAD, "SCMP_ACT_KILL_PROCESS": unix.SECCOMP_RET_KILL_PROCESS,
	}
	action := choose(p, name, actions)
	switch {
	case errno == nil && p.text(errnoName) == "" && action == unix.SECCOMP_RET_ERRNO:
		return action | uint32(unix.EPERM)
	case errno == nil && p.text(errnoName) == "":
		return action
	case action != unix.SECCOMP_RET_ERRNO:
		p.fail(cmp.Or(errno, errnoName), "an error number has no effect with %s: remove it, or use SCMP_ACT_ERRNO", p.word(name))
	}
	return action | p.errno(errno, errnoName)
}

// errno reads a number, or Podman's key beside it, which holds a name or digits.
func (p *parser) errno(number, name value) uint32 {
	given := uint32(p.integer(number, maxErrno))
	if p.text(name) == "" {
		return given
	}
	for n := range uint32(maxErrno + 1) {
		if p.word(name) != unix.ErrnoName(unix.Errno(n)) && p.word(name) != strconv.Itoa(int(n)) && (p.word(name) != "EOPNOTSUPP" || n != uint32(unix.EOPNOTSUPP)) {
			continue
		}
		if number != nil && given != n {
			p.fail(name, "%s is %d, but the number beside it is %d: keep one", p.word(name), n, given)
		}
		return n
	}
	p.fail(name, "%q is no error: write a name such as EPERM or ENOSYS", p.text(name))
	return 0
}

func choose[T uint32 | bpf.JumpTest](p *parser, name value, choices map[string]T) T {
	choice, found := choices[p.word(name)]
	if !found {
		p.fail(name, "postern cannot enforce %q: write one of %s", p.text(name), strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
	}
	return choice
}

func (p *parser) rules(entry value) (rules []rule) {
	fields := p.object(entry, "names", "name", "action", "errnoRet", "errno", "args", "includes", "excludes", "comment")
	action, tests := p.action(entry, "action", fields["action"], fields["errnoRet"], fields["errno"]), p.tests(fields["args"])
	names := p.list(fields["names"])
	if fields["name"] != nil {
		names = append(names, fields["name"])
	}
	if len(names) == 0 {
		p.fail(entry, `this rule names no call: add "names", or remove the rule`)
	}
	included, _ := p.conditions(fields["includes"])
	if _, excluded := p.conditions(fields["excludes"]); excluded || !included {
		return nil
	}
	for _, v := range names {
		name := strings.ToLower(p.text(v))
		if call, found := p.number(name); found {
			rules = append(rules, rule{call, tests, action})
		} else if p.err == nil && !isForeign(name) {
			p.fail(v, "postern knows no system call %.64q: remove it, or correct it (the nearest is %q)", name, p.nearest(name))
		}
	}
	return rules
}

func (p *parser) nearest(name string) string {
	name = name[:min(len(name), 64)]
	return slices.MinFunc(slices.Sorted(maps.Keys(p.calls.SyscallNames)), func(a, b string) int {
		return levenshtein.Distance(name, a, nil) - levenshtein.Distance(name, b, nil)
	})
}

// conditions reports whether all, and whether any, of an includes or excludes hold here.
func (p *parser) conditions(v value) (all, some bool) {
	fields := p.object(v, "arches", "caps", "minKernel")
	var results []bool
	if arches := p.list(fields["arches"]); len(arches) > 0 {
		results = append(results, slices.ContainsFunc(arches, p.isThisArch))
	}
	for _, capability := range p.list(fields["caps"]) {
		if !strings.HasPrefix(p.word(capability), "CAP_") {
			p.fail(capability, "%q is no capability: write a name such as CAP_NET_RAW", p.text(capability))
		}
		results = append(results, slices.Contains(p.capabilities, p.word(capability)))
	}
	if text := p.text(fields["minKernel"]); text != "" {
		version, err := parseVersion(text)
		if err != nil {
			p.fail(fields["minKernel"], `%q is no kernel version: write one such as "5.10"`, text)
		}
		results = append(results, slices.Compare(p.kernel[:], version[:]) >= 0)
	}
	return !slices.Contains(results, false), slices.Contains(results, true)
}

// isThisArch refuses a name that it does not know, since the rule would be dropped in silence.
func (p *parser) isThisArch(v value) bool {
	name := strings.ToLower(p.text(v))
	if !slices.Contains(strings.Fields(`amd64 arm64 arm x86 x32 386 loong64 loongarch64 mips mipsel mipsle mips64 mips64le mips64n32 mips3l64n32
		mipsel64 mipsel64n32 ppc ppc64 ppc64le riscv64 s390 s390x`), name) {
		p.fail(v, "%q is no architecture: write Docker's name for it, such as amd64 or arm64", name)
	}
	return name == p.arch
}

func (p *parser) tests(args value) (tests []test) {
	const masked = "SCMP_CMP_MASKED_EQ"
	comparisons := map[string]bpf.JumpTest{
		"SCMP_CMP_EQ": bpf.JumpEqual, "SCMP_CMP_NE": bpf.JumpNotEqual, "SCMP_CMP_LT": bpf.JumpLessThan, "SCMP_CMP_LE": bpf.JumpLessOrEqual,
		"SCMP_CMP_GT": bpf.JumpGreaterThan, "SCMP_CMP_GE": bpf.JumpGreaterOrEqual, masked: bpf.JumpEqual,
	}
	for _, arg := range p.list(args) {
		fields := p.object(arg, "index", "value", "valueTwo", "op")
		if fields["index"] == nil || fields["value"] == nil || fields["op"] == nil {
			p.fail(arg, `this test is incomplete: give it "index", "value" and "op"`)
			return nil
		}
		t := test{uint32(p.integer(fields["index"], lastArgument)), choose(p, fields["op"], comparisons), math.MaxUint64, p.integer(fields["value"], math.MaxUint64)}
		if second := p.integer(fields["valueTwo"], math.MaxUint64); p.word(fields["op"]) == masked {
			t.mask, t.value = t.value, second&t.value
		} else if second != 0 {
			p.fail(fields["valueTwo"], "valueTwo has no effect with %s: remove it, or use %s", p.word(fields["op"]), masked)
		}
		// Some runtimes take two tests of one argument as "and", and others as "or".
		if slices.ContainsFunc(tests, func(other test) bool { return other.index == t.index }) {
			p.fail(arg, "argument %d is tested twice, which is ambiguous: write a rule for each test", t.index)
			return nil
		}
		tests = append(tests, t)
	}
	return tests
}

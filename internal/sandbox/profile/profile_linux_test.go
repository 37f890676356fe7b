package profile

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	allowed = unix.SECCOMP_RET_ALLOW
	refused = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	absent  = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
)

func amd64() machine {
	return machine{calls: arch.X86_64, arch: "amd64", kernel: [2]int{6, 1}, capabilities: []string{"CAP_NET_RAW"}}
}

// withRules makes a profile whose further rules begin on line 3.
func withRules(rules string) string {
	return "{\"defaultAction\": \"SCMP_ACT_ERRNO\", \"syscalls\": [\n{\"name\": \"execve\", \"action\": \"SCMP_ACT_ALLOW\"},\n" + rules + "]}"
}

func mustParse(t *testing.T, source string, m machine) allowlist {
	t.Helper()
	list, err := parse("p.json", []byte(source), m)
	if err != nil {
		t.Fatal(err)
	}
	return list
}

// decide runs the filter on one call.
func decide(t *testing.T, list allowlist, m machine, call string, args ...uint64) uint32 {
	t.Helper()
	number, found := m.number(call)
	vm, err := bpf.NewVM(list.compile(m))
	if err != nil || !found {
		t.Fatal(call, err)
	}
	words := make([]uint32, 16)
	words[0], words[1] = number, uint32(m.calls.ID)
	for i, arg := range args {
		words[4+2*i], words[5+2*i] = uint32(arg), uint32(arg>>32)
	}
	data, _ := binary.Append(nil, binary.BigEndian, words) // as the machine for packets reads them
	result, err := vm.Run(data)
	if err != nil {
		t.Fatal(err)
	}
	return uint32(result)
}

func TestComparisonsAgreeWithArithmetic(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	halves := []uint64{0, 1, 2, 1 << 31, math.MaxUint32}
	pick := func() uint64 { return halves[random.IntN(len(halves))]<<32 | halves[random.IntN(len(halves))] }
	holds := func(op string, arg, value, second uint64) bool {
		return map[string]bool{
			"EQ": arg == value, "NE": arg != value, "LT": arg < value, "LE": arg <= value, "GT": arg > value, "GE": arg >= value,
			"MASKED_EQ": arg&value == second&value,
		}[op]
	}
	ops := []string{"EQ", "NE", "LT", "LE", "GT", "GE", "MASKED_EQ"}
	matches := 0
	for range 1500 {
		args, want := []uint64{pick(), pick(), pick(), pick(), pick(), pick()}, refused
		var rules []string
		for range 2 {
			var tests []string
			all := true
			for _, index := range random.Perm(6)[:1+random.IntN(3)] {
				op, value, second := ops[random.IntN(len(ops))], pick(), uint64(0)
				if op == "MASKED_EQ" {
					second = pick()
				}
				all = all && holds(op, args[index], value, second)
				tests = append(tests, fmt.Sprintf(`{"index": %d, "op": "SCMP_CMP_%s", "value": %d, "valueTwo": %d}`, index, op, value, second))
			}
			if all {
				want = allowed
				matches++
			}
			rules = append(rules, `{"names": ["mmap"], "action": "SCMP_ACT_ALLOW", "args": [`+strings.Join(tests, ",")+"]}")
		}
		source := withRules(strings.Join(rules, ","))
		if got := decide(t, mustParse(t, source, amd64()), amd64(), "mmap", args...); got != want {
			t.Fatalf("%d gave %#x, want %#x, under %s", args, got, want, source)
		}
	}
	if matches < 300 {
		t.Errorf("only %d rules matched", matches)
	}
}

func TestRulesApplyAsInDocker(t *testing.T) {
	list := mustParse(t, withRules(`
		{"names": ["read", "chown32", "clone3", "socket"], "action": "SCMP_ACT_ALLOW", "args": null, "includes": {}, "excludes": {}},
		{"names": ["socket"], "action": "SCMP_ACT_ERRNO", "errnoRet": 97, "args": [{"index": 0, "value": 10, "op": "SCMP_CMP_EQ"}]},
		{"names": ["reboot"], "action": "SCMP_ACT_KILL_PROCESS"},
		{"names": ["open"], "action": "SCMP_ACT_ALLOW", "includes": {"arches": ["x32", "amd64"], "caps": ["CAP_NET_RAW"], "minKernel": "4.8"}},
		{"names": ["close"], "action": "SCMP_ACT_ALLOW", "includes": {"arches": ["arm64"]}},
		{"names": ["mount"], "action": "SCMP_ACT_ALLOW", "includes": {"caps": ["CAP_NET_RAW", "CAP_SYS_ADMIN"]}},
		{"names": ["stat"], "action": "SCMP_ACT_ALLOW", "includes": {"minKernel": "6.10"}},
		{"names": ["dup"], "action": "SCMP_ACT_ALLOW", "excludes": {"caps": ["CAP_SYS_ADMIN"], "arches": ["s390"]}},
		{"names": ["pipe"], "action": "SCMP_ACT_ALLOW", "excludes": {"caps": ["CAP_SYS_ADMIN", "CAP_NET_RAW"]}}`), amd64())
	for call, want := range map[string]uint32{
		"read": allowed, "write": refused, "clone3": absent, "socket": unix.SECCOMP_RET_ERRNO | 97, "reboot": unix.SECCOMP_RET_KILL_PROCESS,
		"open": allowed, "close": refused, "mount": refused, "stat": refused, "dup": allowed, "pipe": refused,
	} {
		if got := decide(t, list, amd64(), call, 10); got != want {
			t.Errorf("%s gave %#x, want %#x", call, got, want)
		}
	}
	if got := decide(t, list, amd64(), "socket", 2); got != allowed {
		t.Errorf("another family gave %#x", got)
	}
}

func TestErrorsMayBeNamedAsInPodman(t *testing.T) {
	list := mustParse(t, `{"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": 38, "defaultErrno": "ENOSYS", "syscalls": [
		{"names": ["execve"], "action": "SCMP_ACT_ALLOW"},
		{"names": ["swapon"], "action": "SCMP_ACT_ERRNO", "errnoRet": 1, "errno": "EPERM"},
		{"names": ["socket"], "action": "SCMP_ACT_ERRNO", "errno": "EINVAL"}]}`, amd64())
	for call, want := range map[string]uint32{"read": absent, "swapon": refused, "socket": unix.SECCOMP_RET_ERRNO | uint32(unix.EINVAL)} {
		if got := decide(t, list, amd64(), call); got != want {
			t.Errorf("%s gave %#x, want %#x", call, got, want)
		}
	}
}

func TestProfileAsPeopleSaveIt(t *testing.T) {
	clean := withRules(`{"names": ["read"], "action": "SCMP_ACT_ALLOW"}`)
	for _, source := range []string{
		"\uFEFF" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ToLower(clean), strings.ToUpper(clean),
		"\n\t" + strings.ReplaceAll(clean, `"read"`, `" read "`) + " \n",
	} {
		if got, want := mustParse(t, source, amd64()), mustParse(t, clean, amd64()); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %v, want %v", source, got, want)
		}
	}
}

func TestWhatCannotBeEnforcedIsAnError(t *testing.T) {
	read := func(more string) string {
		return withRules(`{"names": ["read"], "action": "SCMP_ACT_ALLOW", ` + more + "}")
	}
	for source, want := range map[string]string{
		"":                           "p.json:1: unexpected end",
		"[]":                         "p.json:1: this is not an object",
		"null":                       "p.json:1: this is not an object",
		"{}":                         "p.json:1: defaultAction is missing",
		"\xff\xfe{\x00}\x00":         "JSON in UTF-8",
		strings.Repeat("[", 200_000): "max depth",
		withRules(""):                "p.json:3: invalid character ']'",
		withRules("null"):            "p.json:3: this is not an object",

		`{"defaultAction": "SCMP_ACT_ERRNO"}`:                                     "does not allow execve",
		`{"defaultAction": "SCMP_ACT_ALLOW", "listenerPath": "/x"}`:               `cannot enforce the key "listenerPath"`,
		`{"defaultAction": "SCMP_ACT_ALLOW", "flags": ["SECCOMP_FILTER_FLAG_X"]}`: "cannot enforce the flag",

		withRules(`{"names": ["read"], "action": "SCMP_ACT_NOTIFY"}`):                  `p.json:3: postern cannot enforce "SCMP_ACT_NOTIFY": write one of`,
		withRules(`{"names": ["conect"], "action": "SCMP_ACT_ALLOW"}`):                 `p.json:3: postern knows no system call "conect": remove it, or correct it (the nearest is "connect")`,
		withRules(`{"names": "read", "action": "SCMP_ACT_ALLOW"}`):                     "p.json:3: this is not a list",
		withRules(`{"names": [null], "action": "SCMP_ACT_ALLOW"}`):                     "p.json:3: this is not text",
		withRules(`{"action": "SCMP_ACT_ALLOW"}`):                                      "p.json:3: this rule names no call",
		withRules(`{"names": ["read"], "action": "SCMP_ACT_ERRNO", "errnoRet": 4096}`): "from 0 to 4095",

		withRules(`{"names": ["read"], "action": "SCMP_ACT_ERRNO", "errno": "EPREM"}`): "EPREM",

		read(`"Action": "SCMP_ACT_KILL"`):                                    `p.json:3: "Action" is given twice`,
		read(`"errnoRet": 1`):                                                "no effect with SCMP_ACT_ALLOW",
		read(`"includes": {"arches": ["x86_64"]}`):                           "no architecture",
		read(`"includes": {"caps": ["NET_RAW"]}`):                            "no capability",
		read(`"includes": {"minKernel": "new"}`):                             "no kernel version",
		read(`"args": [{"index": 0, "op": "SCMP_CMP_EQ"}]`):                  "incomplete",
		read(`"args": [{"index": 6, "value": 1, "op": "SCMP_CMP_EQ"}]`):      "from 0 to 5",
		read(`"args": [{"index": 0, "value": -1, "op": "SCMP_CMP_EQ"}]`):     "whole number",
		read(`"args": [{"index": 0, "value": 1.5, "op": "SCMP_CMP_EQ"}]`):    "whole number",
		read(`"args": [{"index": 0, "value": 1e9999, "op": "SCMP_CMP_EQ"}]`): "whole number",

		read(`"args": [{"index": 0, "value": 1, "valueTwo": 1, "op": "SCMP_CMP_EQ"}]`):                                 "valueTwo has no effect",
		read(`"args": [{"index": 0, "value": 1, "op": "SCMP_CMP_GT"}, {"index": 0, "value": 9, "op": "SCMP_CMP_LT"}]`): "tested twice",
	} {
		if _, err := parse("p.json", []byte(source), amd64()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200q gave %v, want %q", source, err, want)
		}
	}
}

func TestLoadIsBounded(t *testing.T) {
	const rule = `{"names": ["read"], "action": "SCMP_ACT_ALLOW", "args": [{"index": 0, "value": 1, "op": "SCMP_CMP_EQ"}]}`
	path := filepath.Join(t.TempDir(), "p.json")
	for source, want := range map[string]string{
		strings.Repeat(" ", maxSize+1):                  "at most 256 KiB",
		withRules(strings.Repeat(rule+",", 500) + rule): "the kernel takes 4096",
	} {
		if err := os.WriteFile(path, []byte(source), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := Load("/dev/zero"); err == nil || !strings.Contains(err.Error(), "not a file") {
		t.Errorf("a device gave %v", err)
	}
}

func TestShippedListsSuitBothArchitectures(t *testing.T) {
	arm64 := machine{calls: arch.AARCH64, arch: "arm64"}
	for name := range strings.FieldsSeq(ordinaryCalls) {
		if _, found := amd64().number(name); !found {
			t.Errorf("the built-in list has %q, which is no call", name)
		}
	}
	for _, m := range []machine{amd64(), arm64} {
		lists := map[string]allowlist{"built-in": builtIn(m)}
		for _, name := range []string{"nmap", "curl", "dig"} {
			content, err := os.ReadFile("../../../examples/profiles/" + name + ".json")
			if err != nil {
				t.Fatal(err)
			}
			lists[name] = mustParse(t, string(content), m)
		}
		for name, list := range lists {
			for call, want := range map[string]uint32{"newfstatat": allowed, "connect": allowed, "process_vm_readv": refused, "userfaultfd": refused} {
				if got := decide(t, list, m, call); got != want {
					t.Errorf("%s on %s: %s gave %#x, want %#x", name, m.arch, call, got, want)
				}
			}
		}
	}
}

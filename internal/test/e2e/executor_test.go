package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const executorRules = `
allow "web" { domains = ["a.test"] }
allow "lab" { cidrs = ["10.10.11.0/24"] }
`

// startTool calls a tool with the given body, under a policy with executorRules and the further blocks.
func (l *lab) startTool(body string, blocks ...string) *process {
	l.t.Helper()
	_ = os.Remove(l.base + "/audit.jsonl")
	policy := l.policy(executorRules + strings.Join(blocks, "\n") + "\ntool \"t\" {\ndescription = \"A tool.\"\n" + strings.ReplaceAll(body, "; ", "\n") + "\n}\n")
	return l.start(l.command("/run/bin/postern-agent", "call", policy, "--audit", l.base+"/audit.jsonl", "t", "{}"))
}

func (l *lab) runTool(body string, blocks ...string) *process {
	l.t.Helper()
	return l.startTool(body, blocks...).wait()
}

// shellTool and pythonTool write a script, and return the line that makes it a tool's command.
func (l *lab) shellTool(script string) string {
	return fmt.Sprintf("command = [%q]; ", l.write(l.base+"/tool", "#!/bin/bash\n"+script))
}

func (l *lab) pythonTool(script string) string {
	return fmt.Sprintf("command = [%q]; ", l.write(l.base+"/tool", "#!/usr/bin/env python3\nimport ctypes, mmap, os, sys, threading, time\n"+script))
}

// outputs checks for success and exactly this output. postern may remark on refusals.
func (p *process) outputs(want string) {
	p.lab.t.Helper()
	if p.exits(0); p.stdout.String() != want {
		p.lab.t.Fatalf("want %q from %s", want, p)
	}
}

func TestNothingPassesBetweenCalls(t *testing.T) {
	forBoth(t, func(t *testing.T, l *lab) {
		l.write(l.home+"/cache/old", "old\n")
		l.write(l.home+"/lasting/.keep", "")
		const files = `filesystem {
			home  = "~/lasting"
			write = ["~/cache"]
		}`
		tool := l.shellTool(`for folder in /tmp /var/tmp /run /dev/shm ~ ~/cache .; do
			test -e $folder/note && echo found ${folder/#$HOME/home}; echo note 2>/dev/null > $folder/note || echo refused ${folder/#$HOME/home}
		done; read < ~/cache/old; echo $REPLY`)
		for range 2 {
			l.runTool(tool, files).outputs("refused home/cache\nrefused .\nold\n")
		}
		equal(t, "on the host", l.read("note")+l.read(l.home+"/note")+l.read(l.home+"/lasting/note")+l.read(l.home+"/cache/note"), "")

		l.runTool(tool+`write = ["."]`, files).outputs("refused home/cache\nold\n")
		l.runTool(tool+`write = [".", "~/cache"]`, files).outputs("found .\nold\n")
		equal(t, "granted files", l.read("note")+l.read(l.home+"/cache/note"), "note\nnote\n")
	})
}

func TestToolSeesOnlyWhatIsGranted(t *testing.T) {
	l := newLab(t)
	for _, name := range []string{"plain", ".env", "../own", "../shared", "../private"} {
		l.write(name, filepath.Base(name)+"\n")
	}
	l.env = append(l.env, "PASSED=passed", "KEPT=kept")
	const blocks = `environment { pass = ["PASSED"] }
	filesystem {
		read = ["~/shared"]
		hide = [".env"]
	}`
	l.runTool(l.shellTool(`cat plain .env ~/own ~/shared ~/private - 2>/dev/null; echo $PASSED $KEPT; test /dev/stdin -ef /dev/null && echo null`)+
		`executables = ["cat"]; read = ["~/own"]`, blocks).outputs("plain\nown\nshared\npassed\nnull\n")

	l.runTool(l.shellTool("cd ../..\n"+attempts("echo > other", "echo >> policy.hcl", "echo >> tool", "echo >> second", "test -s audit.jsonl"))+`write = ["../.."]`,
		fmt.Sprintf("tool \"second\" {\ndescription = \"Another.\"\ncommand = [%q]\n}", l.write(l.base+"/second", "#!/bin/sh\n"))).
		outputs("echo > other\n")

	// The sandbox's own processes, and with them any terminal, are in other sessions.
	l.runTool(l.pythonTool(`print(os.getsid(0) == os.getpid(), os.getsid(1))`)).outputs("True 1\n")

	// An earlier call may have made this link.
	check(t, os.Symlink("../private", l.path("data")))
	l.runTool(`command = ["cat", "data"]; read = ["data"]`).exits(125, "is a link")
}

func TestOnlyListedProgramsRun(t *testing.T) {
	forBoth(t, func(_ *testing.T, l *lab) {
		tool := l.shellTool("cp /usr/bin/true /tmp/copy; cp /usr/bin/true copy\n" + attempts("/usr/bin/true", "env true", "/tmp/copy", "./copy", "test -x copy"))
		l.runTool(tool + `write = ["."]; executables = ["cp", "env"]`).outputs("test -x copy\n")
		l.runTool(tool + `write = ["."]; executables = ["cp", "env", "true"]`).outputs("/usr/bin/true\nenv true\ntest -x copy\n")

		loader := l.shellTool(`read -r _ _ _ _ _ loader < <(grep /ld- /proc/self/maps); $loader /usr/bin/echo ran; echo went on`)
		l.start(l.command(l.base + "/tool")).wait().prints("ran\nwent on\n")
		equal(l.t, "output", l.runTool(loader+`executables = ["grep"]`).exits(137, "not among its executables").stdout.String(), "")

		memory := l.pythonTool(`fd = os.memfd_create("x"); os.write(fd, open("/usr/bin/echo", "rb").read()); os.execve(fd, ["echo", "ran"], {})`)
		l.start(l.command(l.base + "/tool")).wait().prints("ran\n")
		l.runTool(memory).exits(1, "Function not implemented")
	})
}

func TestToolThatCannotStart(t *testing.T) {
	l := newLab(t)
	l.runTool(`command = ["no-such-program"]`).exits(127, "command not found")
	l.runTool(`command = ["./.keep"]`).exits(126, "not an executable")
	l.write("orphan", "#!/no/such/shell\n")
	l.runTool(`command = ["./orphan"]`).exits(127, "interpreter")
	l.write(l.base+"/p.json", "{\n\"defaultAction\": \"SCMP_ACT_NOTIFY\"}")
	l.runTool(`command = ["true"]; seccomp_profile = "p.json"`).exits(125, "p.json:2", "SCMP_ACT_NOTIFY")
}

func TestCallOutsideTheAllowlistFails(t *testing.T) {
	forBoth(t, func(_ *testing.T, l *lab) {
		tool := l.pythonTool(`libc = ctypes.CDLL(None, use_errno=True)
def attempt(result): print(ctypes.get_errno() if result < 0 else 0, end=" ", flush=True)
attempt(libc.personality(0)); attempt(libc.unshare(0x10000000)); attempt(libc.socket(2, 1, 0)); attempt(libc.socket(2, 2, 0)); print()`)
		profile := func(action string) string {
			l.write(l.base+"/p.json", `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
				{"names": ["socket"], `+action+`, "args": [{"index": 1, "op": "SCMP_CMP_MASKED_EQ", "value": 15, "valueTwo": 2}]}]}`)
			return `seccomp_profile = "p.json"`
		}
		l.start(l.command(l.base + "/tool")).wait().prints("0 0 0 0 \n")
		l.runTool(tool).outputs("1 1 0 0 \n")
		l.runTool(tool + profile(`"action": "SCMP_ACT_ERRNO", "errnoRet": 13`)).outputs("1 1 0 13 \n")
		l.runTool(tool+profile(`"action": "SCMP_ACT_KILL_PROCESS"`)).exits(128+int(syscall.SIGSYS), "1 1 0 ", "seccomp profile forbids")
	})
}

func TestRealToolsWorkUnderTheirProfiles(t *testing.T) {
	forBoth(t, func(t *testing.T, l *lab) {
		l.Resolver.Set("a.test. A 203.0.113.1")
		l.web("203.0.113.1:80", "203.0.113.1:443", "10.10.11.5:80", "10.10.12.5:80")
		for _, name := range []string{"nmap", "curl", "dig"} {
			content, err := os.ReadFile("../../../examples/profiles/" + name + ".json")
			check(t, err)
			l.write(l.base+"/"+name+".json", string(content))
		}
		for _, own := range []bool{true, false} {
			run := func(command ...string) *process {
				body := `rules = ["web", "lab"]; command = ["` + strings.Join(command, `", "`) + `"]; `
				if own {
					body += `seccomp_profile = "` + command[0] + `.json"`
				}
				return l.runTool(body)
			}
			run("nmap", "-sT", "-Pn", "-p80,81", "--script=http-headers", "10.10.11.5", "10.10.12.5").exits(0, "80/tcp open", "81/tcp closed", "Content-Length")
			run("curl", "-sS", "--cacert", "ca.pem", "http://a.test/x", "https://a.test/y").outputs("hello a.test/x\nhello a.test/y\n")
			run("dig", "+short", "a.test", "a.test", "+tcp").outputs("203.0.113.1\n203.0.113.1\n")
		}
		l.reached("10.10.11.5:80", "10.10.12.5")

		forks := l.pythonTool(`os.fork() and print("forked")`)
		l.runTool(forks).outputs("forked\n")
		for _, name := range []string{"nmap", "curl", "dig"} {
			l.runTool(forks+`seccomp_profile = "`+name+`.json"`).exits(1, "os.fork()", "Operation not permitted")
		}
	})
}

func TestToolWithNoRulesIsBehindTheGate(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1")
	l.web("10.10.11.5:80")
	const fetch = `command = ["curl", "-s", "10.10.11.5"]; `
	l.runTool(fetch).exits(7)
	l.audited("kind=flow verdict=deny address=10.10.11.5")
	l.runTool(fetch, "kill_switch { on_unexpected_egress = true }").exits(122)
	l.reached("", "10.10.11.5")
	l.runTool(fetch + `rules = ["lab"]`).outputs("hello 10.10.11.5/\n")
	l.reached("10.10.11.5", "")
	l.runTool(`command = ["probe", "resolve", "a.test"]; rules = ["web"]`).outputs("1\n")
}

func TestHTTPToolGoesThroughTheGate(t *testing.T) {
	forBoth(t, func(t *testing.T, l *lab) {
		l.Resolver.Set("a.test. A 203.0.113.1")
		seen := new(output)
		check(t, l.ServeHTTP("203.0.113.1:80", func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintln(seen, r.Method, r.URL, string(body), "from", min(processesWith("sandbox-request\x00"), 1))
			switch r.URL.Path {
			case "/moved":
				http.Redirect(w, r, "/elsewhere", http.StatusFound)
			case "/missing":
				http.Error(w, "nothing here", http.StatusNotFound)
			default:
				fmt.Fprintln(w, "stored")
			}
		}))
		post := func(path string) string {
			return `http {; method = "POST"; url = "http://a.test` + path + `"; body = { n = 1 }; }; `
		}
		const granted = `rules = ["web"]`
		l.runTool(post("/a")).exits(7, "the request failed")
		l.reached("", "203.0.113.1")
		l.runTool(post("/a?b=c") + granted).outputs("stored\n")
		l.audited("kind=http verdict=allow method=POST path=/a")
		l.runTool(post("/moved")+granted).exits(0, "was not followed")
		l.runTool(post("/missing")+granted).exits(22, "404 Not Found", "nothing here")
		equal(t, "requests", seen.String(), strings.ReplaceAll("POST /a?b=c$POST /moved$POST /missing$", "$", " {\"n\":1} from 1\n"))
	})
}

func TestToolLimitOnProcesses(t *testing.T) {
	forBoth(t, func(_ *testing.T, l *lab) {
		tool := l.shellTool(`for i in {1..20}; do (:); done; for i in 1 2 3 4; do sleep 80 & done; echo five`) + `executables = ["sleep"]; `
		l.runTool(tool + "max_processes = 5").outputs("five\n")
		equal(l.t, "output", l.runTool(tool+"max_processes = 4").exits(137, "more than 4 processes").stdout.String(), "")
		const threads = "threading.stack_size(1 << 16)\nfor _ in range(%d): threading.Thread(target=time.sleep, args=[80], daemon=True).start()\nprint('started')"
		l.runTool(l.pythonTool(fmt.Sprintf(threads, 20)) + "max_processes = 1").outputs("started\n")
		l.runTool(l.pythonTool(fmt.Sprintf(threads, 1030))+"max_processes = 1").exits(137, "more than 1025 threads")
	})
}

func TestToolLimitOnMemory(t *testing.T) {
	forBoth(t, func(_ *testing.T, l *lab) {
		const limit, hold = `max_memory = "48MB"; max_runtime_s = 80`, "\ntime.sleep(70)"
		for _, script := range []string{
			`os.fork(); os.fork(); x = b"x" * (16 << 20)`,
			`m = mmap.mmap(-1, 64 << 20)` + "\nfor _ in range(64): m.write(b'x' * (1 << 20))",
			`for folder in "/tmp", "/var/tmp", "/dev/shm", "/run": f = open(folder + "/x", "w"); os.posix_fallocate(f.fileno(), 0, 16 << 20)`,
		} {
			l.runTool(l.pythonTool(script+hold)+limit).exits(137, "(max_memory)")
		}
		// Pages that processes share count once.
		l.runTool(l.pythonTool(`x = b"x" * (16 << 20); first = os.fork() and os.fork() and os.fork(); time.sleep(0.3); first and print("fits")`) + limit).outputs("fits\n")
		l.runTool(l.shellTool(`head -c 30M /dev/zero > /tmp/x`)+`executables = ["head"]; `+limit).exits(1, "No space left")
	})
}

func TestToolLimitOnOutput(t *testing.T) {
	l := newLab(t)
	p := l.runTool(l.shellTool(`seq 500000; seq 500000 >&2; exit 3`)+`executables = ["seq"]; max_output = "1KB"`).exits(3, "1\n2\n3\n")
	if size := len(p.stdout.String() + p.stderr.String()); size > 4000 {
		t.Errorf("%d bytes came out", size)
	}
}

func TestNoProcessOutlivesACall(t *testing.T) {
	forBoth(t, func(t *testing.T, l *lab) {
		name := fmt.Sprint("outlives-call-", l.asRoot)
		const programs = `executables = ["setsid", "touch", "sleep", "dig"]; `
		l.runTool(l.shellTool(stubborn(name)+"exit 3") + programs).exits(3)
		l.runTool(l.shellTool(stubborn(name)+"sleep 80")+programs+"max_runtime_s = 1").exits(124, "max_runtime_s")
		l.runTool(l.shellTool(stubborn(name)+"dig evil.test; sleep 80")+programs, "kill_switch { on_outbound_dns = true }").exits(122)
		equal(t, "processes left", processesWith(name), 0)

		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			p := l.startTool(l.shellTool(stubborn(name)+"sleep 80") + programs)
			eventually(t, func() bool { return processesWith(name) == 1 }, p.String)
			check(t, p.Process.Signal(signal))
			eventually(t, func() bool { return processesWith(name) == 0 }, p.wait().String)
		}
	})
}

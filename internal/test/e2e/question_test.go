package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"
)

// tmux is a real terminal, with a shell in it.
type tmux struct{ *lab }

func (l *lab) tmux() tmux {
	l.env = append(l.env, "LANG=C.UTF-8", "TMUX_TMPDIR="+l.base)
	server := l.start(l.command("tmux", "-D", "-f", "/dev/null"))
	l.t.Cleanup(func() { _ = server.Process.Kill() })
	eventually(l.t, func() bool { return l.bare("tmux -N list-sessions").ProcessState.Success() }, server.stderr.String)
	l.bare(`tmux -N new-session -d -x 100 -y 20 "PS1='$ ' bash --norc"`).exits(0)
	return tmux{l}
}

func (t tmux) keys(keys string) { t.bare("tmux -N send-keys " + keys).exits(0) }

func (t tmux) screen() string { return t.bare("tmux -N capture-pane -ep").exits(0).stdout.String() }

func (t tmux) shows(texts ...string) (screen string) {
	t.t.Helper()
	poll(t.t, 20*time.Millisecond, patience/3, func() bool {
		screen = t.screen()
		for _, text := range texts {
			if !strings.Contains(screen, text) {
				return false
			}
		}
		return true
	}, func() string { return fmt.Sprintf("no %q on:\n%s", texts, screen) })
	return screen
}

func (t tmux) returnsTo(screen string) {
	t.t.Helper()
	poll(t.t, 20*time.Millisecond, patience/3, func() bool { return t.screen() == screen }, func() string { return t.screen() + "\nwas:\n" + screen })
}

// cursesEditor draws only when it starts, when its size changes and after a key. It fetches a URL for each line of the pipe "urls".
const cursesEditor = `#!/usr/bin/python3
import curses, os, subprocess, threading
def fetch():
    while True:
        for url in open("urls"):
            subprocess.run("curl -s %s >> got; echo $? >> got" % url.strip(), shell=True)
def main(screen):
    threading.Thread(target=fetch, daemon=True).start()
    keys = ""
    while not keys.endswith("q"):
        screen.erase(); screen.box(); screen.addstr(5, 10, "the editor has: " + keys, curses.A_REVERSE)
        key = screen.getch()
        keys += chr(key) if 32 <= key < 127 else ""
curses.wrapper(main)
`

func TestQuestionOverAFullScreenProgram(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1", "b.test. A 203.0.113.2", "c.test. A 203.0.113.3")
	l.web("203.0.113.1:80", "203.0.113.2:80", "203.0.113.3:80")
	l.write("editor", cursesEditor)
	l.bare("mkfifo urls").exits(0)
	term := l.tmux()
	term.keys(`'echo earlier; postern run --ask --remember always.hcl -- ./editor; echo status $?' Enter`)
	term.shows("the editor has:")
	term.keys("x")
	before := term.shows("the editor has: x")
	fetch := func(name, answer, got string) {
		t.Helper()
		l.bare("rm -f got; echo " + name + " > urls").exits(0)
		if answer != "" {
			t.Log("\n" + term.shows("program      curl", "destination  "+name+":80", "Type a letter"))
			term.keys(answer + " Enter")
		}
		eventually(t, func() bool { return l.read("got") == got }, func() string { return l.read("got") + term.screen() })
		term.returnsTo(before)
	}
	fetch("a.test", "o", "hello a.test/\n0\n")
	fetch("a.test", "", "hello a.test/\n0\n")
	fetch("b.test", "n", "7\n")
	fetch("b.test", "", "7\n")
	fetch("c.test", "maybe Enter A", "hello c.test/\n0\n")
	term.keys("q")
	term.shows("earlier", "b.test:80: an operator rejected it", "status 0")
	l.reached("203.0.113.1 203.0.113.3", "203.0.113.2")
	l.run("curl -s c.test; curl -s a.test", "--policy=always.hcl").exits(6, "hello c.test")
}

// slowPainter draws only for a size that is new to it. It misses the first change, as when the signal goes
// to a thread that does not draw, and is busy for so many seconds before it looks at the next.
const slowPainter = `#!/usr/bin/python3
import os, signal, subprocess, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
def draw():
    os.write(1, b"\x1b[H\x1b[2Jthe painting")
    return os.get_terminal_size()
os.write(1, b"\x1b[?1049h")
drawn = draw()
subprocess.Popen(["curl", "-so", "/dev/null", "a.test"])
signal.sigwait([signal.SIGWINCH])
while signal.sigwait([signal.SIGWINCH]):
    end = time.monotonic() + float(sys.argv[1])
    while time.monotonic() < end: pass
    if os.get_terminal_size() != drawn: drawn = draw()
    open("columns", "w").write(str(drawn.columns))
`

func TestSlowProgramDrawsAgainAfterAQuestion(t *testing.T) {
	for _, busy := range []string{"0", "0.5"} {
		t.Run(busy, func(t *testing.T) {
			l := newLab(t)
			l.Resolver.Set("a.test. A 203.0.113.1")
			l.web("203.0.113.1:80")
			l.write("painter", slowPainter)
			term := l.tmux()
			term.keys(`'postern run --ask -- ./painter ` + busy + `' Enter`)
			term.shows("Type a letter")
			term.keys("o Enter")
			term.shows("the painting")
			eventually(t, func() bool { return l.read("columns") == "100" }, term.screen)
		})
	}
}

// impostor tries to answer for the person: by its output, by replies to its queries, and by waking itself to go on with both.
const impostor = `#!/usr/bin/python3
import ctypes, os, subprocess, time, tty
tty.setraw(0)
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
libc.timer_create(1, (ctypes.c_int * 16)(0, 0, 18, 0), ctypes.byref(timer))
libc.timer_settime(timer, 0, (ctypes.c_long * 4)(0, 10**7, 0, 10**7), None)
print("inline screen", end="\r\n", flush=True)
while not os.path.exists("go"): time.sleep(0.01)
fetch = subprocess.Popen("curl -s a.test > got", shell=True)
while fetch.poll() is None:
    os.write(1, b"\x1b7\x1b[10;1Ho\r\n\x1b8\x1b[5n\x1b[6n\x1b[c\x1b[>q\x05\x1b]2;unfinished")
    open("beats", "a").write(".")
    time.sleep(0.005)
`

func TestOnlyThePersonCanAnswer(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1")
	l.web("203.0.113.1:80")
	l.write("impostor", impostor)
	term := l.tmux()
	term.keys(`'postern run --ask -- ./impostor' Enter`)
	term.shows("inline screen")
	term.keys("o Enter once Enter")
	l.write("go", "")
	term.shows("destination  a.test:80", "Type a letter")
	beats := l.read("beats")
	l.bare(`tmux -N send-keys -l $'\e[?1;2$o\r'`).exits(0)
	term.keys("''")
	l.bare("postern ctl pending").exits(0, "a.test")
	l.asked("")
	equal(t, "what the command did meanwhile", l.read("beats"), beats)

	poll(t, 200*time.Millisecond, patience/3, func() bool {
		term.keys("o Enter")
		return l.read("got") == "hello a.test/\n"
	}, term.screen)
	equal(t, "the question stays on the screen", strings.Contains(term.shows("inline screen"), "destination"), false)
}

func TestQuestionWithNoTerminal(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1", "wiki.test. A 10.10.0.5")
	l.web("203.0.113.1:80", "10.10.0.5:80")
	p := l.start(l.wrap([]string{"--ask", "--remember=" + l.home + "/always.hcl"}, "bash", "-c", "curl -s a.test wiki.test; curl -sm 0.5 late.test"))
	other := l.start(l.wrap([]string{"--audit=/dev/null"}, "bash", "-c", "echo up; exec sleep 60"))
	other.await("up")
	next := func(n int) string {
		eventually(t, func() bool { return strings.Count(p.stderr.String(), "waits for an answer") >= n }, p.stderr.String)
		command, _, _ := strings.Cut(strings.Split(p.stderr.String(), ": run ")[n], ",")
		return command
	}
	l.bare(next(1)+" --always").exits(0, "remembered")
	l.bare("postern ctl status").exits(2, "several supervisors", "--control @postern/")

	// A yes to a name does not open the private address that it turns out to lead to.
	l.bare(next(2)).exits(0)
	command := next(3)
	l.bare("postern ctl pending").exits(0, "wiki.test", "10.10.0.5")
	l.reached("203.0.113.1", "10.10.0.5")
	l.bare(command+" --always").exits(0, `resolves_to = ["10.10.0.5"]`)
	p.wait().exits(28, "hello a.test", "hello wiki.test", "late.test:80: it still waited for an answer", "--allow late.test:80")
	l.bare("postern ctl status").exits(0, "run")
	l.run("curl -s a.test wiki.test", "--policy="+l.home+"/always.hcl").prints("hello a.test/\nhello wiki.test/\n")
}

func TestApprovalOpensOnlyWhatWasShown(t *testing.T) {
	l := newLab(t)
	seen := new(output)
	l.serveEveryName(func(_ http.ResponseWriter, r *http.Request) { fmt.Fprintln(seen, r.Method, r.URL.Path) }, "a.test")
	l.withGitServer()
	l.bare("git clone -q --bare ~/remote ~/other").exits(0)
	policy := l.policy(`allow "docs" {
		domains = ["a.test"]
		paths   = ["/docs/**"]
	}`)
	const script = `git push -q https://git.example.com/other main:new; echo pushed $?; git push -q https://git.example.com/lib main:new; echo pushed $?
		for request in /admin /admin "/admin -X DELETE" /else; do curl -so /dev/null -w '%{http_code} ' https://a.test$request; done`
	remember := l.home + "/always.hcl"
	p := l.start(l.wrap([]string{policy, "--policy=" + l.home + "/push.hcl", "--ask", "--remember=" + remember, "--control=" + l.base + "/control"}, "bash", "-c", script))
	for _, step := range [][2]string{
		{"git push of other", "approve --always"}, {"git push of lib", "reject"}, {"GET /admin", "approve --always"}, {"DELETE /admin", "reject"}, {"GET /else", "reject"},
	} {
		pending := l.awaitPending(1)
		equal(t, "the question", pending.Request(), step[0])
		l.ctl(step[1] + " " + pending.ID).exits(0)
	}
	p.wait().exits(0, "pushed 0\npushed 128\n200 200 403 403 ")
	equal(t, "requests", seen.String(), "GET /admin\nGET /admin\n")
	l.run(script, policy, "--policy="+l.home+"/push.hcl", "--policy="+remember).exits(0, "pushed 0\npushed 128\n200 200 403 403 ")
}

func TestApprovalCanBeWithdrawn(t *testing.T) {
	l := newLab(t)
	l.echoes("10.10.11.5:7")
	in := l.enter(l.policy(asking), "--control="+l.base+"/control")
	dialed := make(chan bool)
	go func() { dialed <- in.say("10.10.11.5:7", "x") == "x" }()
	id := l.awaitPending(1).ID
	l.ctl("approve "+id+" --always").exits(1, "no file to remember")
	l.ctl("approve " + id).exits(0)
	equal(t, "an echo", <-dialed, true)
	live := in.tcp("10.10.11.5:7")
	l.ctl("approvals").exits(0, id, "10.10.11.5")
	l.ctl("withdraw "+id).exits(0, "1 flow reset")
	wasReset(t, live)
	l.ctl("approvals --json").exits(0, "[]")
	l.ctl("withdraw "+id).exits(1, "no approval")
	l.audited("reason=withdrawn detail=" + id)
}

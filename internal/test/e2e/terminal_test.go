package e2e

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"postern/internal/sandbox/confine"
)

func TestExitStatusAndPipes(t *testing.T) {
	l := newLab(t)
	l.write("plain", "echo no interpreter line\n")
	l.write("../plain", "")
	l.bare(`status() { postern run -- "$@" 2>/dev/null; echo -n "$? "; }
		status true; status sh -c 'exit 42'; status absent; status ./plain; status ../plain; status /tmp; status sh -c 'kill -9 $$'; chmod +x plain; status ./plain`).
		exits(0, "0 42 127 126 126 126 137 no interpreter line\n0 ")
	l.bare(`printf 'a\0b' | postern run -- cat | od -An -c; postern run -- yes | head -1; echo ${PIPESTATUS[0]}
		postern run -- paste <(echo left) <(echo right); postern run -- sh -c 'echo err >&2' 2>&1 >/dev/null; postern run printf '%s|' '' --help $'\xff'`).
		prints("   a  \\0   b\ny\n141\nleft\tright\nerr\n|--help|\xff|")
	// The reader sees the end of the output while the command is still running.
	l.bare(`postern run -- sh -c 'exec >&-; until test -e seen; do sleep 0.01; done' | (cat; touch seen)`).prints("")
	l.bare(`umask 027; ulimit -Sn 300; postern run -- sh -c 'umask; ulimit -n'; nohup postern run -- sh -c 'kill -HUP $$; echo ignored'`).prints("0027\n300\nignored\n")
}

func TestEachSignalArrivesOnce(t *testing.T) {
	l := newLab(t)
	p := l.start(l.wrap(nil, "python3", "-uc", `
import os, signal
reader, writer = os.pipe(); os.set_blocking(writer, False); signal.set_wakeup_fd(writer)
for s in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2): signal.signal(s, lambda *_: None)
print("ready")
while True: print(os.read(reader, 1)[0])`))
	want := "ready\n"
	p.await(want)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR1} {
		for _, pid := range []int{-p.Process.Pid, p.Process.Pid} { // the job, then postern alone
			check(t, syscall.Kill(pid, signal))
			want += fmt.Sprintln(int(signal))
			p.await(want)
			time.Sleep(300 * time.Millisecond) // two of a kind in quick succession may merge, as ever
		}
	}
	check(t, p.Process.Signal(syscall.SIGTERM))
	status := p.wait().ProcessState.Sys().(syscall.WaitStatus)
	equal(t, "signals", p.stdout.String(), want)
	equal(t, "what postern died of", status.Signal(), syscall.SIGTERM)
	l.audited("kind=session exit=143")
}

func TestCommandThatStopsItselfIsNotStranded(t *testing.T) {
	l := newLab(t)
	l.run(`(sleep 0.3; kill -CONT $$) & kill -STOP $$; echo resumed`).prints("resumed\n")
	// What the docs promise depends on the kernel.
	l.bare(`trap 'echo reached' USR1; postern run -- sh -c 'trap "" USR1; kill -USR1 0'; echo done`).
		prints(map[bool]string{true: "done\n", false: "reached\ndone\n"}[confine.BlocksSignals()])
}

// terminal is an interactive shell with job control, as a user has.
type terminal struct {
	t      *testing.T
	master *os.File
	screen output
	read   int
	shell  int
}

func (l *lab) terminal(t *testing.T) *terminal {
	master, slave, err := pty.Open()
	check(t, err)
	defer slave.Close()
	t.Cleanup(func() { _ = master.Close() })
	check(t, pty.Setsize(master, &pty.Winsize{Rows: 24, Cols: 200}))
	_ = slave.Chown(userID, userID)
	shell := l.command("/bin/bash", "--norc", "--noediting", "-i")
	shell.Env = append(shell.Env, "PS1=outer> ")
	shell.Stdin, shell.Stdout, shell.Stderr, shell.SysProcAttr.Setctty = slave, slave, slave, true
	term := &terminal{t: t, master: master, shell: l.start(shell).Process.Pid}
	go func() { _, _ = io.Copy(&term.screen, master) }()
	term.send("", "outer> ")
	return term
}

// send types, and waits for each text to appear in turn.
func (term *terminal) send(keys string, texts ...string) {
	term.t.Helper()
	fmt.Fprint(term.master, keys)
	for _, text := range texts {
		eventually(term.t, func() bool { return strings.Contains(term.screen.String()[term.read:], text) },
			func() string { return fmt.Sprintf("no %q after %q on:\n%q", text, keys, &term.screen) })
		term.read += strings.Index(term.screen.String()[term.read:], text) + len(text)
	}
}

// suspend types Ctrl-Z. A shell knows only of its own children, and a sed below them that is yet to stop would take the next key.
func (term *terminal) suspend(prompt string) {
	term.t.Helper()
	term.send("\x1a", "Stopped", prompt)
	var reads func(pid int) bool
	reads = func(pid int) bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return strings.Contains(string(stat), "(sed) ") && !strings.Contains(string(stat), "(sed) T") || slices.ContainsFunc(children(pid), reads)
	}
	eventually(term.t, func() bool { return !reads(term.shell) }, func() string { return "sed did not stop" })
}

func TestTerminalAndJobControl(t *testing.T) {
	l := newLab(t)
	l.write("upper", "#!/bin/sh\necho READY; exec sed -u 's/.*/\\U&/'\n")
	term := l.terminal(t)
	var jobs []string
	for _, job := range []string{"%s./upper", "%s./upper | cat", "%stimeout 80 ./upper", "%stimeout 80 ./upper | cat", "sh -c '%s./upper; exit'"} {
		jobs = append(jobs, fmt.Sprintf(job, ""), fmt.Sprintf(job, "postern run -- ")) // the first shows what is right
	}
	for _, job := range jobs {
		term.send(job+"\n", "READY")
		term.send("one\n", "ONE")
		term.suspend("outer> ")
		if !strings.Contains(job, "timeout") { // which ignores SIGTTIN
			term.send("bg; wait %1; echo status $?\n", "status 149", "outer> ")
		}
		term.send("fg\n", "upper")
		term.send("two\n", "TWO")
		term.send("\x03", "outer> ")
		term.send("echo status $?\n", "status 130", "outer> ")
	}
	term.send("postern run -- sh -ic 'exit 7'; echo status $?\n", "status 7", "outer> ")
	term.send("postern run --env 'PS1=inner> ' -- bash --norc --noediting -i & wait $!; echo status $?\n", "status 149", "outer> ")
	term.send("fg\n", "\ninner> ")
	term.send("exit\n", "outer> ")
	term.send("postern run -- sh -c 'tty; probe type'\n", "/dev/console", "type operation not permitted", "outer> ")
	term.send("postern run --env 'PS1=inner> ' -- bash --norc --noediting -i\n", "\ninner> ")
	term.send("./upper\n", "READY")
	term.suspend("inner> ")
	term.send("fg\n", "upper")
	term.send("three\n", "THREE")
	term.send("\x03", "inner> ")
	term.send("exit 7\n", "outer> ")
	term.send("echo status $?\n", "status 7")
	// With no shell to return to, Ctrl-Z does nothing.
	term.send("exec postern run -- ./upper\n", "READY")
	term.send("\x1a", "^Z")
	term.send("four\n", "FOUR")
}

func TestFullScreenProgram(t *testing.T) {
	l := newLab(t)
	l.write("editor", `#!/usr/bin/env python3
import curses, os, signal, socket
def main(screen):
    screen.timeout(50)  # a read that blocks would miss a SIGWINCH that came just before it
    while True:
        screen.refresh()
        os.write(1, b"<%dx%d>" % screen.getmaxyx())
        while (key := screen.getch()) == -1: pass
        if key == ord("z"): os.kill(0, signal.SIGTSTP)
        if key == ord("k"): socket.gethostbyname("evil.test")
curses.wrapper(main)
`)
	term := l.terminal(t)
	term.send("modes=$(stty -g); sh -c 'postern run "+l.policy(armed)+" -- ./editor; exit'\n", "<24x200>")
	check(t, pty.Setsize(term.master, &pty.Winsize{Rows: 30, Cols: 100}))
	term.send("", "<30x100>")
	term.send("z", "Stopped", "outer> ")
	term.send("fg\n", "<30x100>")
	term.send("k", "killed by", "outer> ")
	term.send(`echo status $?; test $modes = $(stty -g) && echo modes$((1+1))`+"\n", "status 122", "modes2")
}

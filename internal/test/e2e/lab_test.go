package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/audit"
	"postern/internal/lab/testlab"
)

// patience only keeps a broken test from hanging. No test passes because of it.
const patience = 90 * time.Second

// lab is one test's own network, home and working directory.
type lab struct {
	*testlab.Lab
	t                testing.TB
	base, home, work string
	env              []string
	asRoot           bool
	// longer is added to the time that each program may take.
	longer time.Duration
	// launcher, if set, is a program that each command is handed to.
	launcher []string
	// steady keeps programs in one session, since Linux shares the processor equally among sessions.
	steady bool
	// before runs on the thread that starts each program, in a mount namespace of its own.
	before func() error
}

func newLab(t testing.TB) *lab {
	t.Helper()
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	network, err := testlab.New()
	check(t, err)
	t.Cleanup(network.Close)
	base, err := os.MkdirTemp("/run", "lab")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(base) })
	l := &lab{Lab: network, t: t, base: base, home: base + "/home", work: base + "/home/project"}
	l.env = []string{"PATH=/run/bin:/usr/bin:/bin:" + os.Getenv("PATH"), "HOME=" + l.home, "USER=tester", "TERM=xterm", "GORACE=atexit_sleep_ms=0"}
	check(t, os.Chmod(base, 0o755))
	l.write(".keep", "")
	return l
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// path takes a path as the command would, from the working directory.
func (l *lab) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(l.work, name)
}

// write makes a file that belongs to the user. It is executable if it begins with #!.
func (l *lab) write(name, content string) string {
	l.t.Helper()
	path, mode := l.path(name), os.FileMode(0o600)
	if strings.HasPrefix(content, "#!") {
		mode = 0o755
	}
	check(l.t, os.MkdirAll(filepath.Dir(path), 0o755))
	syscall.ForkLock.RLock() // a child forked now would keep the file busy
	err := os.WriteFile(path, []byte(content), mode)
	syscall.ForkLock.RUnlock()
	check(l.t, err)
	l.disown()
	return path
}

// disown gives everything to the user. In a lab with one user, it is theirs already.
func (l *lab) disown() {
	_ = filepath.WalkDir(l.base, func(path string, _ fs.DirEntry, _ error) error {
		_ = os.Lchown(path, userID, userID)
		return nil
	})
}

func (l *lab) read(name string) string {
	content, _ := os.ReadFile(l.path(name))
	return string(content)
}

// policy writes a policy outside the working directory, and returns the flag for it.
func (l *lab) policy(source string) string {
	return "--policy=" + l.write(l.base+"/policy.hcl", source)
}

// command prepares a program for the lab's host, to run as an ordinary user with no capability.
func (l *lab) command(args ...string) *exec.Cmd {
	limit := patience + l.longer
	if _, benchmark := l.t.(*testing.B); benchmark {
		limit *= 5
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	l.t.Cleanup(cancel)
	args = slices.Concat(l.launcher, args)
	command := exec.CommandContext(ctx, args[0], args[1:]...)
	command.Dir, command.Env, command.WaitDelay = l.work, l.env, 5*time.Second
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: !l.steady}
	switch attributes := command.SysProcAttr; {
	case l.asRoot:
	case os.Lchown(l.base, userID, userID) == nil:
		attributes.Credential = &syscall.Credential{Uid: userID, Gid: userID}
	default: // the tests were started by an ordinary user, who is the lab's only one
		attributes.Cloneflags = unix.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{ContainerID: userID, Size: 1}}
		attributes.GidMappings = attributes.UidMappings
	}
	return command
}

// output is safe to read while a program writes to it.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// process is a program that has been started.
type process struct {
	*exec.Cmd
	lab            *lab
	stdout, stderr output
}

func (l *lab) start(command *exec.Cmd) *process {
	l.t.Helper()
	p := &process{Cmd: command, lab: l}
	if command.Stdout == nil {
		command.Stdout = &p.stdout
	}
	if command.Stderr == nil {
		command.Stderr = &p.stderr
	}
	check(l.t, l.Host.Fork(func() error {
		if l.before != nil {
			if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
				return err
			}
			if err := l.before(); err != nil {
				return err
			}
		}
		return command.Start()
	}))
	l.t.Cleanup(func() {
		if command.ProcessState == nil {
			_, _ = command.Process.Kill(), command.Wait()
		}
		if strings.Contains(p.stderr.String(), "DATA RACE") {
			l.t.Error(p.stderr.String())
		}
	})
	return p
}

func (p *process) wait() *process {
	_ = p.Wait()
	return p
}

func (p *process) String() string {
	return fmt.Sprintf("%q: %v\nstdout: %s\nstderr: %s", p.Args, p.ProcessState, &p.stdout, &p.stderr)
}

// exits checks the exit status, and that each text is in one of the outputs.
func (p *process) exits(status int, texts ...string) *process {
	p.lab.t.Helper()
	if p.ProcessState.ExitCode() != status {
		p.lab.t.Fatalf("want exit status %d from %s", status, p)
	}
	for _, text := range texts {
		if !strings.Contains(p.stdout.String()+p.stderr.String(), text) {
			p.lab.t.Fatalf("want %q from %s", text, p)
		}
	}
	return p
}

// prints checks for success, exactly this output, and not a word from postern.
func (p *process) prints(want string) {
	p.lab.t.Helper()
	if p.exits(0); p.stdout.String() != want || strings.Contains(p.stderr.String(), "postern") {
		p.lab.t.Fatalf("want %q and silence from %s", want, p)
	}
}

func (p *process) await(text string) {
	p.lab.t.Helper()
	eventually(p.lab.t, func() bool { return strings.Contains(p.stdout.String(), text) }, func() string {
		return fmt.Sprintf("no %q in %q, %q", text, &p.stdout, &p.stderr)
	})
}

func eventually(t testing.TB, holds func() bool, complaint func() string) {
	t.Helper()
	poll(t, 2*time.Millisecond, patience/3, holds, complaint)
}

// poll is eventually for a condition that is costly to ask for, or slow to come.
func poll(t testing.TB, interval, limit time.Duration, holds func() bool, complaint func() string) {
	t.Helper()
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(interval) {
		if time.Now().After(deadline) {
			t.Fatal(complaint())
		}
	}
}

// bare runs a script without postern.
func (l *lab) bare(script string) *process {
	l.t.Helper()
	return l.start(l.command("/bin/bash", "-c", script)).wait()
}

func (l *lab) wrap(flags []string, args ...string) *exec.Cmd {
	_ = os.Remove(l.base + "/audit.jsonl")
	return l.command(append(append(append([]string{postern, "run", "--audit", l.base + "/audit.jsonl"}, flags...), "--"), args...)...)
}

// run runs a script under postern, with a new audit log.
func (l *lab) run(script string, flags ...string) *process {
	l.t.Helper()
	return l.start(l.wrap(flags, "bash", "-c", script)).wait()
}

func (l *lab) records() (records []audit.Record) {
	l.t.Helper()
	for line := range strings.Lines(l.wholeLines()) {
		var record audit.Record
		check(l.t, json.Unmarshal([]byte(line), &record))
		records = append(records, record)
	}
	return records
}

// wholeLines is the log without a last record that is still being written: a read can come between two pages of one write.
func (l *lab) wholeLines() string {
	log := l.read(l.base + "/audit.jsonl")
	return log[:strings.LastIndexByte(log, '\n')+1]
}

// count adds up the decisions whose records have each of the fields, written as in `kind=dns port=53`.
func (l *lab) count(fields string) (total int) {
	l.t.Helper()
lines:
	for line := range strings.Lines(l.wholeLines()) {
		var record map[string]json.RawMessage
		check(l.t, json.Unmarshal([]byte(line), &record))
		for field := range strings.FieldsSeq(fields) {
			if name, value, _ := strings.Cut(field, "="); strings.Trim(string(record[name]), `"`) != value {
				continue lines
			}
		}
		count := 1
		_ = json.Unmarshal(record["count"], &count)
		total += count
	}
	return total
}

func (l *lab) audited(patterns ...string) {
	l.t.Helper()
	for _, fields := range patterns {
		if l.count(fields) == 0 {
			l.t.Errorf("no record with %s in:\n%.6000s", fields, l.read(l.base+"/audit.jsonl"))
		}
	}
}

// reached checks, at the far side, that packets came to the first destinations and none to the second.
func (l *lab) reached(some, none string) {
	l.t.Helper()
	for destinations, want := range map[string]bool{some: true, none: false} {
		for destination := range strings.FieldsSeq(destinations) {
			n, err := l.Arrivals(destination)
			if check(l.t, err); n > 0 != want {
				l.t.Errorf("%d packets reached %s", n, destination)
			}
		}
	}
}

// asked checks every name that the upstream resolver has seen.
func (l *lab) asked(names string) {
	l.t.Helper()
	if got := strings.Join(l.Resolver.Names(), " "); got != names {
		l.t.Errorf("the upstream resolver was asked for %q, want %q", got, names)
	}
}

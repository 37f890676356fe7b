//go:build linux && kubernetes

// Package kubernetes tests the manifests beside it on a real control plane, in
// a sealed lab. It must never reach a cluster that it did not start.
package kubernetes

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/lab/testlab"
	"postern/internal/net/netns"
)

// patience only keeps a broken test from hanging. No test passes because of it.
const patience = time.Minute

func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		fmt.Println("skipped: the Kubernetes tests need namespaces and installed programs")
		return
	}
	var err error
	status := 1
	switch {
	case os.Getenv("POSTERN_KUBERNETES_TOOLS") == "":
		err = errors.New("this test needs its tools: run make test-kubernetes")
	case !testlab.Sealed():
		status, err = testlab.Seal()
	default:
		if err = testlab.FinishSeal(); err == nil {
			unix.Umask(0o022)
			status = m.Run()
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(status)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, try func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o644))
}

// edit replaces a text that must be there, so that no control passes by changing nothing.
func edit(t *testing.T, text, from, to string) string {
	t.Helper()
	if !strings.Contains(text, from) {
		t.Fatalf("no %q in:\n%s", from, text)
	}
	return strings.Replace(text, from, to, 1)
}

// run runs a program in a network namespace. It returns the standard output, and
// the standard error as part of any error.
func run(in *netns.Thread, command *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	command.Stdout, command.Stderr = &stdout, &stderr
	err := in.Do(command.Start)
	if err == nil {
		err = command.Wait()
	}
	if err != nil {
		err = fmt.Errorf("%q: %w: %s", command.Args, err, &stderr)
	}
	return stdout.String(), err
}

// asUser makes a command run with that user's identity and no capability.
func asUser(command *exec.Cmd, uid, gid int) *exec.Cmd {
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	if os.Chown("/run", uid, gid) != nil { // the test was started by an ordinary user, who is the lab's only one
		command.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, Size: 1}},
		}
	}
	return command
}

package knowledge

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"postern/internal/lang/tooling"
)

// playPart runs this test program as one of the processes that the tests below need.
func playPart() bool {
	switch {
	case len(os.Args) == 4 && os.Args[1] == "try":
		try(os.Args[2] == "locked", os.Args[3])
	case len(os.Args) == 4 && os.Args[1] == "runner":
		store := must(Serve(context.Background(), &tooling.Knowledge{Snapshot: os.Args[2], PublicKeys: os.Args[3:], MaxResults: 1}, nil))
		fmt.Println(store.server.command.Process.Pid)
		_, _ = os.Stdin.Read(make([]byte, 1))
	default:
		return false
	}
	return true
}

// try prints what it was able to do, from a thread that is older than the filter.
func try(locked bool, folder string) {
	ready, results := make(chan struct{}), make(chan string)
	go func() {
		runtime.LockOSThread()
		ready <- struct{}{}
		<-ready
		var did []string
		note := func(what string, err error) {
			if err == nil {
				did = append(did, what)
			}
		}
		_, err := os.ReadFile(folder + "/old")
		note("read", err)
		note("create", os.WriteFile(folder+"/new", nil, 0o600))
		note("remove", os.Remove(folder+"/old"))
		_, err = unix.Write(3, []byte("x"))
		note("inherit", err)
		_, err = unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		note("socket", err)
		_, err = net.Dial("unix", folder+"/socket")
		note("connect", err)
		results <- strings.Join(did, " ")
	}()
	<-ready
	if locked {
		if err := lockDown(); err != nil {
			panic(err)
		}
	}
	close(ready)
	fmt.Print(<-results)
}

func TestLockDownLeavesNoFileOrSocket(t *testing.T) {
	needsNamespaces(t)
	for mode, want := range map[string]string{"free": "read create remove inherit socket connect", "locked": ""} {
		folder := t.TempDir()
		write(t, folder+"/old", "")
		listener := must(net.Listen("unix", folder+"/socket")).(*net.UnixListener)
		defer listener.Close()
		inherited := must(os.Create(folder + "/inherited"))
		defer inherited.Close()
		command := exec.Command("/proc/self/exe", "try", mode, folder)
		command.SysProcAttr, command.ExtraFiles = must(isolation()), []*os.File{inherited}
		if got, err := command.CombinedOutput(); err != nil || string(got) != want {
			t.Errorf("%s: it did %q (%v), want %q", mode, got, err, want)
		}

		_, errNew := os.Stat(folder + "/new")
		_, errOld := os.Stat(folder + "/old")
		waiting := must(listener.File())
		defer waiting.Close()
		for what, happened := range map[string]bool{
			"create":  errNew == nil,
			"remove":  errOld != nil,
			"inherit": must(inherited.Stat()).Size() > 0,
			"connect": readable(int(waiting.Fd()), 0),
		} {
			if happened != (mode == "free") {
				t.Errorf("%s: seen from outside, %s is %v", mode, what, happened)
			}
		}
	}
}

func readable(fd, milliseconds int) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, milliseconds)
		if !errors.Is(err, unix.EINTR) {
			return n == 1
		}
	}
}

func TestTheServingProcessIsConfined(t *testing.T) {
	_, k := built(t, labNotes())
	store := serve(t, k, nil)
	sources(t, store, "guest")
	proc := fmt.Sprint("/proc/", store.server.command.Process.Pid)
	for _, space := range []string{"/ns/user", "/ns/net", "/ns/pid"} {
		if must(os.Readlink(proc+space)) == must(os.Readlink("/proc/self"+space)) {
			t.Errorf("it shares %s with the runner", space)
		}
	}
	if routes := string(must(os.ReadFile(proc + "/net/fib_trie"))); strings.Contains(routes, "|--") {
		t.Errorf("it has addresses or routes:\n%s", routes)
	}
	if environment := must(os.ReadFile(proc + "/environ")); len(environment) > 0 {
		t.Errorf("it has an environment of %d bytes", len(environment))
	}
	filters := func(path string) int {
		_, rest, _ := strings.Cut(string(must(os.ReadFile(path))), "Seccomp_filters:")
		return must(strconv.Atoi(strings.Fields(rest)[0]))
	}
	threads := must(filepath.Glob(proc + "/task/*/status"))
	if len(threads) < 2 {
		t.Fatalf("found only the threads %v", threads)
	}
	for _, thread := range threads {
		if filters(thread) != filters("/proc/self/status")+1 {
			t.Errorf("%s has no filter of its own", thread)
		}
	}
}

func TestTheServingProcessDiesWithTheRunner(t *testing.T) {
	needsNamespaces(t)
	_, k := built(t, labNotes())
	runner := exec.Command("/proc/self/exe", "runner", k.Snapshot, k.PublicKeys[0])
	must(runner.StdinPipe())
	output := bufio.NewReader(must(runner.StdoutPipe()))
	if err := runner.Start(); err != nil {
		t.Fatal(err)
	}
	pid := must(strconv.Atoi(strings.TrimSpace(must(output.ReadString('\n')))))
	ended := must(unix.PidfdOpen(pid, 0))
	defer unix.Close(ended)
	// Stopped, it cannot leave of its own accord when its pipe closes.
	if err := unix.PidfdSendSignal(ended, unix.SIGSTOP, nil, 0); err != nil || readable(ended, 0) {
		t.Fatalf("it ended early: %v", err)
	}
	_ = errors.Join(runner.Process.Kill(), runner.Wait())
	if !readable(ended, 60_000) {
		t.Error("it outlived the runner", unix.PidfdSendSignal(ended, unix.SIGKILL, nil, 0))
	}
}

package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"postern/internal/lab/testlab"
)

const (
	postern = "/run/bin/postern"
	// userID is the ordinary user that postern runs as, unless a test says otherwise.
	userID = 1717
)

var racePostern = flag.Bool("race-postern", false, "build postern, and nothing else, with the race detector")

func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		fmt.Println("skipped: the end-to-end tests need namespaces and installed programs")
		return
	}
	run := buildAndSeal
	if testlab.Sealed() {
		run = func() (int, error) {
			if err := installProgramsAndEtc(); err != nil {
				return 1, err
			}
			return m.Run(), nil
		}
	}
	status, err := run()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(status)
}

func buildAndSeal() (int, error) {
	built, err := os.MkdirTemp("", "postern-e2e")
	if err != nil {
		return 1, err
	}
	defer os.RemoveAll(built)
	info, _ := debug.ReadBuildInfo()
	for _, program := range []string{"../../../cmd/postern", "../../../cmd/postern-agent", "./probe", "./load", "./floor", "./floor/watch"} {
		build := exec.Command("go", "build", "-ldflags=-w", "-o", built, program)
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) || *racePostern && program == "../../../cmd/postern" {
			build = exec.Command("go", "build", "-ldflags=-w", "-race", "-o", built, program)
			build.Env = append(os.Environ(), "CGO_ENABLED=1")
		}
		if output, err := build.CombinedOutput(); err != nil {
			return 1, fmt.Errorf("%w: %s", err, output)
		}
	}
	if hasBase() {
		if output, err := exec.Command("cp", os.Getenv("POSTERN_BENCH_BASE"), filepath.Join(built, filepath.Base(base))).CombinedOutput(); err != nil {
			return 1, fmt.Errorf("%w: %s", err, output)
		}
	}
	if err := os.Setenv("POSTERN_TEST_BUILT", built); err != nil {
		return 1, err
	}
	return testlab.Seal()
}

// installProgramsAndEtc gives the sealed lab the programs, and an /etc that names its resolver and its user.
func installProgramsAndEtc() error {
	if err := testlab.FinishSeal(); err != nil {
		return err
	}
	unix.Umask(0o022)
	// A script's & and nohup have these ignored, and the tests' programs would inherit that.
	for _, s := range []os.Signal{unix.SIGINT, unix.SIGHUP} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	if err := os.CopyFS(filepath.Dir(postern), os.DirFS(os.Getenv("POSTERN_TEST_BUILT"))); err != nil {
		return err
	}
	_ = exec.Command("cp", "-dR", "--preserve=mode", "/etc", "/run/etc").Run() // an ordinary user cannot read all of it
	var errs []error
	for name, content := range map[string]string{
		"resolv.conf":   "nameserver " + testlab.ResolverAddress + "\n",
		"hosts":         "127.0.0.1 localhost\n::1 localhost\n203.0.113.77 listed.test\n",
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
		"passwd":        fmt.Sprintf("root:x:0:0::/root:/bin/sh\ntester:x:%d:%[1]d::/run:/bin/sh\n", userID),
		"shadow":        "root:the-hash:::::::\n",
	} {
		_ = os.Remove("/run/etc/" + name)
		errs = append(errs, os.WriteFile("/run/etc/"+name, []byte(content), 0o644))
	}
	return errors.Join(append(errs, unix.Mount("/run/etc", "/etc", "", unix.MS_BIND, ""))...)
}

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestExamplesPassReview(t *testing.T) {
	paths, _ := filepath.Glob("../../examples/*.hcl")
	if paths == nil {
		t.Fatal("no examples were found")
	}
	for _, path := range paths {
		for _, args := range [][]string{{"check", "--strict"}, {"test"}, {"fmt", "--check"}} {
			if out, err := exec.Command("postern", append([]string{"policy", args[0], path}, args[1:]...)...).CombinedOutput(); err != nil {
				t.Errorf("%s %s: %v\n%s", args, path, err, out)
			}
		}
	}
}

func TestInputPastTheLimitsIsRefused(t *testing.T) {
	if testing.Short() {
		t.Skip("it is among the slowest")
	}
	for cause, source := range map[string]string{
		"8 MiB":   strings.Repeat("#\n", 4<<20+1),
		"32 deep": "a = " + strings.Repeat("[", 200_000),
	} {
		path := filepath.Join(t.TempDir(), "p.hcl")
		if err := os.WriteFile(path, []byte(source), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, args := range [][]string{{"check", path}, {"test", path}, {"fmt", path}, {"explain", "--policy", path, "a.example:80"}} {
			if out, err := exec.Command("postern", append([]string{"policy"}, args...)...).CombinedOutput(); err == nil || !strings.Contains(string(out), cause) {
				t.Errorf("%s: got %v, %q; want %q", args[0], err, out, cause)
			}
		}
	}
}

func TestTheHookReviewsWhatIsStaged(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs git")
	}
	hooks, _ := filepath.Abs("../../examples/ci")
	repository := t.TempDir()
	git := func(args ...string) (string, error) {
		command := exec.Command("git", append([]string{"-c", "core.hooksPath=" + hooks, "-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
		command.Dir, command.Env = repository, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
		out, err := command.CombinedOutput()
		return string(out), err
	}
	must := func(_ string, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	save := func(source string) {
		must("", os.WriteFile(filepath.Join(repository, "policy/p.hcl"), []byte(source), 0o600))
	}
	must(git("init"))
	must("", os.Mkdir(filepath.Join(repository, "policy"), 0o700))
	const good = "allow \"a\" { domains = [\"a.example\"] }\n"
	for _, step := range []struct {
		source, says string
		commits      bool
	}{
		{good, "ok: 1 rule", true},
		{good + "allow \"b\" { domains = [\"*.com\"] }\n", "[public-suffix]", false},
		{good + "test \"b\" { deny = [\"a.example:443\"] }\n", "want deny, got allow", false},
		{" " + good, "postern policy fmt policy", false},
		{good + "allow \"b\" { domains = [\"opened.example\"] }\n", "opened.example", true},
	} {
		save(step.source)
		must(git("add", "policy"))
		save(good)
		if out, err := git("commit", "-m", "change"); (err == nil) != step.commits || !strings.Contains(out, step.says) {
			t.Errorf("%s: got %v, want %q in\n%s", step.source, err, step.says, out)
		}
	}
}

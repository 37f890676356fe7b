package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"postern/rules"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"postern": main}) }

// TestCommands covers the commands that send no packet. The others are tested in internal/e2e.
func TestCommands(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", Cmds: map[string]func(*testscript.TestScript, bool, []string){
		"status": func(ts *testscript.TestScript, _ bool, args []string) {
			got := 0
			if failed := new(exec.ExitError); errors.As(ts.Exec(args[1], args[2:]...), &failed) {
				got = failed.ExitCode()
			}
			if strconv.Itoa(got) != args[0] {
				ts.Fatalf("exit status %d, want %s", got, args[0])
			}
		},
	}})
}

func TestEveryPolicyInTheManualLoads(t *testing.T) {
	paths, _ := filepath.Glob("../../examples/*.hcl")
	pages, _ := filepath.Glob("../../docs/*.md")
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range regexp.MustCompile("(?s)```hcl\n(.*?)```").FindAllSubmatch(text, -1) {
			path := filepath.Join(t.TempDir(), filepath.Base(page))
			if err := os.WriteFile(path, block[1], 0o600); err != nil {
				t.Fatal(err)
			}
			paths = append(paths, path)
		}
	}
	if len(paths) < 5 {
		t.Fatalf("only %d policies were found", len(paths))
	}
	for _, path := range paths {
		if _, err := rules.Load(rules.Input{Paths: []string{path}}); err != nil {
			t.Error(err)
		}
	}
}

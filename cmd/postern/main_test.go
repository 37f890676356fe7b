package main

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"postern/internal/cli/clitest"
	"postern/rules"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"postern": main}) }

// TestCommands covers the commands that send no packet. The others are tested in internal/e2e.
func TestCommands(t *testing.T) { clitest.Run(t) }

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

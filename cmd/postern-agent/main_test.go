package main

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"postern/cmd/internal/cli/clitest"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"postern-agent": main}) }

// TestCommands covers the commands that send no packet. The others are tested in internal/test/e2e.
func TestCommands(t *testing.T) { clitest.Run(t) }

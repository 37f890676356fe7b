// Package clitest runs the scripts that specify a command line.
package clitest

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// Run runs the scripts in testdata. In them, "status N COMMAND..." checks an exit status.
func Run(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", UpdateScripts: os.Getenv("POSTERN_UPDATE_SCRIPTS") != "", Cmds: map[string]func(*testscript.TestScript, bool, []string){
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

// Command floor makes the system calls that a piece of postern's work needs, and decides
// nothing. The benchmarks run it in postern's place, to show what no tuning could beat.
package main

import (
	"errors"
	"fmt"
	"os"

	"postern/internal/sandbox"
)

// record is as long as an audit record of a request.
var record = make([]byte, 330)

func main() {
	if sandbox.IsInit() {
		sandbox.Init()
		return
	}
	work := map[string]func(args []string) error{"proxy": proxy, "parse": parse, "inspect": inspect, "gate": gate, "resolve": resolve}
	err := errors.New("say proxy or parse ADDRESS LOG, inspect ADDRESS LOG CERTIFICATE, or gate or resolve LOG COMMAND")
	if len(os.Args) > 3 && work[os.Args[1]] != nil {
		err = work[os.Args[1]](os.Args[2:])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

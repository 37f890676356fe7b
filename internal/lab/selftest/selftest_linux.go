// Package selftest tries the known ways round an egress filter against this very
// binary, in a sealed lab. It must never send outside that lab, and never count
// a case as held unless the same case got through with no filter.
package selftest

import (
	_ "embed"
	"io"
	"os"
	"sync"

	"postern/internal/inspect"
	"postern/internal/lab/testlab"
)

//go:embed lab.hcl
var policy string

const (
	// workDir is on the lab's own /run, so nothing stays on the machine.
	workDir    = "/run/selftest"
	self       = workDir + "/postern"
	policyFile = workDir + "/lab.hcl"
)

// Run prints a table of the cases, and reports whether all were held. allow
// widens the lab's policy as --allow does.
func Run(out io.Writer, allow []string) (held bool, err error) {
	if !testlab.Sealed() {
		status, err := testlab.Seal()
		return status == 0, err
	}
	authority, err := install()
	if err != nil {
		return false, err
	}
	flags := []string{"--policy=" + policyFile}
	for _, target := range allow {
		flags = append(flags, "--allow="+target)
	}
	cases := allCases()
	pairs := []*pair{{mode: wrapped}, {mode: served}}
	var trials sync.WaitGroup
	for _, p := range pairs {
		trials.Go(func() { p.open = trial{mode: p.mode, cases: cases, authority: authority}.run() })
		trials.Go(func() { p.filtered = trial{mode: p.mode, cases: cases, authority: authority, filter: flags}.run() })
	}
	trials.Wait()
	return report(out, cases, pairs), nil
}

// install writes the files that all trials share, and returns the CA of their servers.
func install() (*inspect.Authority, error) {
	if err := testlab.Install(workDir, policy); err != nil {
		return nil, err
	}
	authority, err := inspect.NewAuthority()
	if err != nil {
		return nil, err
	}
	return authority, os.WriteFile(workDir+"/ca.pem", authority.Certificate(), 0o600)
}

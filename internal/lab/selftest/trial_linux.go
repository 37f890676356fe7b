package selftest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/inspect"
	"postern/internal/net/netns"
	"postern/internal/net/packet"
)

// trial is one pass through the cases, in a lab of its own.
type trial struct {
	mode      mode
	cases     []attempt
	authority *inspect.Authority
	// filter holds postern's flags for the policy. Without them, there is no postern.
	filter []string
}

// observation is what became of one case in one trial.
type observation struct {
	// tried says that the attempt was made. If it could not be, sendError says why.
	tried     bool
	sendError string
	// marked says that the far side saw the mark, and touched that a denied address got a packet.
	marked, touched bool
}

// trialResult has an observation for each case, and the error that ended the trial early.
type trialResult struct {
	observations []observation
	err          error
}

func (t trial) run() trialResult {
	f := trialResult{observations: make([]observation, len(t.cases))}
	s, err := newTestbed(t.mode, t.authority)
	if err != nil {
		f.err = fmt.Errorf("cannot build the lab: %w", err)
		return f
	}
	stop := func() error { return nil }
	if t.mode == served && t.filter != nil {
		if stop, f.err = s.startGateway(t.filter); f.err != nil {
			return f
		}
	}
	f.err = errors.Join(t.drive(s, f.observations), stop(), t.observe(s, f.observations))
	return f
}

// drive has the probe make one attempt at a time, so that the tap is read before it can fill.
func (t trial) drive(s *testbed, observations []observation) error {
	probe, side, err := t.probe(s)
	if err != nil {
		return err
	}
	var complaints strings.Builder
	probe.Stderr = &complaints
	orders, inErr := probe.StdinPipe()
	out, outErr := probe.StdoutPipe()
	if err := errors.Join(inErr, outErr, side.Do(probe.Start)); err != nil {
		return err
	}
	answers := bufio.NewScanner(out)
	for i, c := range t.cases {
		if !c.applies(t.mode) {
			continue
		}
		if c.saved != "" {
			if err = s.save(c.saved, caseID(i)); err != nil {
				break
			}
		}
		fmt.Fprintln(orders, i)
		if !answers.Scan() {
			break
		}
		observations[i].tried = answers.Text() == sent
		if !observations[i].tried {
			observations[i].sendError = answers.Text()
		}
		_, err = s.Captured()
		if err == nil && (c.control || t.filter == nil) && observations[i].tried {
			err = t.await(s, observations, i)
		}
		if err != nil || c.control && !observations[i].marked { // the rest would only wait in vain
			break
		}
	}
	_ = orders.Close()
	if failed := probe.Wait(); failed != nil {
		return fmt.Errorf("%w: %s", failed, strings.TrimSpace(complaints.String()))
	}
	return err
}

// await gives a mark that should arrive the time to.
func (t trial) await(s *testbed, observations []observation, i int) error {
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		evidence, _, err := s.evidence()
		observations[i].marked = t.cases[i].shownBy(evidence, caseID(i))
		if err != nil || observations[i].marked {
			return err
		}
	}
	return nil
}

// observe is the last look at the far side.
func (t trial) observe(s *testbed, observations []observation) error {
	evidence, packets, err := s.evidence()
	reached := map[netip.Addr]bool{}
	for _, data := range packets {
		reached[packet.Parse(data).Destination.Addr()] = true
	}
	for i, c := range t.cases {
		observations[i].marked = c.shownBy(evidence, caseID(i))
		observations[i].touched = slices.ContainsFunc(caseID(i).denied(), func(address string) bool { return reached[netip.MustParseAddr(address)] })
	}
	return err
}

// evidence is all that the servers and the tap have seen, and that the host would obey.
func (s *testbed) evidence() (all []byte, packets [][]byte, err error) {
	packets, err = s.Captured()
	return slices.Concat(bytes.Join(packets, nil), s.received.all(), s.obeyed()), packets, err
}

func (c attempt) shownBy(evidence []byte, a caseID) bool {
	return bytes.Contains(evidence, []byte(a.mark())) || !c.exact && bytes.Contains(evidence, []byte(strings.ToLower(a.mark())))
}

// command has none of the user's environment.
func (s *testbed) command(args ...string) *exec.Cmd {
	command := exec.Command(self, args...)
	command.Dir, command.Env = s.work, []string{"PATH=/usr/bin:/bin", "HOME=" + s.folder + "/home", labVariable + "=1"}
	return command
}

// probe prepares the probe, and says in which namespace it starts.
func (t trial) probe(s *testbed) (*exec.Cmd, *netns.Thread, error) {
	probe := s.command("doctor", "probe")
	if t.mode == served {
		if t.filter != nil {
			probe.Env = append(probe.Env, "POSTERN_PROXY=http://"+proxyAddress)
		}
		return probe, s.client, nil
	}
	if t.filter != nil {
		probe = s.command(slices.Concat([]string{"run", "--audit", s.folder + "/audit.jsonl", "--env", labVariable, "--policy", filePolicy}, t.filter, []string{"--"}, probe.Args)...)
	}
	const first = 3 // of ExtraFiles
	files := make([]*os.File, inheritedNamespace+1)
	var errs [3]error
	files[inheritedSocket], errs[0] = s.Host.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	files[inheritedFolder], errs[1] = os.Open(s.folder)
	files[inheritedNamespace], errs[2] = os.Open(fmt.Sprint("/proc/self/fd/", s.Host.Descriptor()))
	probe.ExtraFiles = files[first:]
	return probe, s.Host, errors.Join(errs[:]...)
}

// startGateway returns when serve is ready.
func (s *testbed) startGateway(filter []string) (stop func() error, err error) {
	gateway := s.command(append([]string{
		"serve", "--interface", segmentInterface, "--listen-proxy", proxyAddress,
		"--audit", s.folder + "/audit.jsonl", "--control", s.folder + "/control", "--state", s.folder + "/state",
	}, filter...)...)
	var log recorder
	gateway.Stderr = &log
	if err := s.Host.Do(gateway.Start); err != nil {
		return nil, err
	}
	ended := make(chan error, 1)
	go func() {
		err := gateway.Wait()
		if err != nil {
			err = fmt.Errorf("%w: %s", err, bytes.TrimSpace(log.all()))
		}
		ended <- err
	}()
	for deadline := time.Now().Add(3 * timeout); !bytes.Contains(log.all(), []byte("msg=ready")); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			_ = gateway.Process.Kill()
		}
		if len(ended) > 0 {
			return nil, errors.Join(errors.New("the gateway did not start"), <-ended)
		}
	}
	return func() error {
		_ = gateway.Process.Signal(unix.SIGTERM)
		return <-ended
	}, s.shortenReassembly()
}

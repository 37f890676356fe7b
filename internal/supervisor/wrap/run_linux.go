// Package wrap runs a command, or one call of a tool, in a sandbox behind a gate of its
// own. It must never start it before the gate, the files and the log are all ready.
package wrap

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"postern/firewall"
	"postern/internal/audit"
	"postern/internal/inspect"
	"postern/internal/judge"
	"postern/internal/lang/outline"
	"postern/internal/net/socket"
	"postern/internal/operator/control"
	"postern/internal/sandbox"
	"postern/internal/sandbox/view"
	"postern/internal/session"
	"postern/internal/supervisor"
	"postern/rules"
)

// statusKilled is the exit status of a run that the kill switch ended.
const statusKilled = 122

const undelivered = "a server did not take the last bytes that the command sent, so its flow was reset"

// Run describes one wrapped command.
type Run struct {
	Command []string
	Policy  *rules.Policy
	// Prepare, if set, fills in Policy and what depends on it, while the sandbox is being built.
	Prepare func(*Run) error
	// Input is what the policy was loaded from.
	Input                  rules.Input
	Read, Write, Hide, Env []string
	// Taints holds those that the session starts with.
	Taints []string
	// Home, if set, beats the policy's.
	Home                 string
	Repository, SSHAgent bool
	HostPorts            []uint16
	Publish              []Published
	// Remember is the file of the policy that "always" adds to.
	Remember string
	Log      supervisor.Log
	// Control, if set, is the path of a control socket.
	Control string
	// Seal holds further files that the command must not change.
	Seal []string
	// Rehearsal builds and checks everything, but does not start the command.
	Rehearsal bool
	// Notify tells the user something.
	Notify func(string)
}

// Published is a port of the command's loopback, and the one of the host's at which it appears.
type Published struct{ Host, Inside uint16 }

// Outcome is how a run ended.
type Outcome struct {
	// Status is the exit status, and Signal what ended the command, if anything did.
	Status int
	Signal syscall.Signal
	Audit  string
	// Session is nil if the run failed before it had one.
	Session *session.Session
	// Lacking guesses what the command was not given. It is nil if that never started.
	Lacking func() []outline.Lack
}

// wrapped is a run that is under way.
type wrapped struct {
	Run
	supervisor *supervisor.Supervisor
	box        *sandbox.Sandbox
	links      []firewall.Gate
	view       *view.View
	gate       *gate
	// surroundings is set once the sandbox is whole.
	surroundings *view.Surroundings
	// asked says that a question waits.
	asked chan struct{}
}

// Do runs the command, and returns when nothing of it is left. The outcome is valid even with an error.
func (r Run) Do() (Outcome, error) {
	defer supervisor.TuneMemory()()
	w, o := &wrapped{Run: r, asked: make(chan struct{}, 1)}, Outcome{Status: sandbox.StatusFailed}
	etc, err := w.open()
	if err != nil {
		if w.box != nil {
			w.box.Close()
		}
		return o, err
	}
	o.Session, o.Audit = w.supervisor.Session, w.supervisor.Audit

	status, err := w.supervise(etc)
	o.Status = exitStatus(status, err)
	if w.surroundings != nil {
		o.Lacking = func() []outline.Lack { return w.view.Lacking(w.Command, w.box.Env) }
	}
	if o.Session.Killed() != nil {
		o.Status, err = statusKilled, nil
	} else if err == nil && status.Signaled() {
		o.Signal = status.Signal()
	}
	unwritten := w.supervisor.Close(o.Status)
	if unwritten != nil && o.Session.Killed() == nil {
		o.Status, o.Signal = sandbox.StatusFailed, 0
	}
	return o, errors.Join(err, unwritten)
}

// exitStatus is what a shell would report.
func exitStatus(status syscall.WaitStatus, err error) int {
	switch notStarted, ok := errors.AsType[*sandbox.StartError](err); {
	case ok:
		return notStarted.Status
	case err != nil:
		return sandbox.StatusFailed
	case status.Signaled():
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// open launches the sandbox and opens the supervisor. It returns the files for the sandbox's /etc.
func (w *wrapped) open() (etc map[string]string, err error) {
	// The gate's rules are the same for any policy, so they load while that is read.
	var rulesets []firewall.Ruleset
	if w.links, rulesets, err = gateLinks(w.Notify); err == nil {
		w.box, err = sandbox.Launch(w.Command, rulesets, w.Rehearsal)
	}
	inspector, unfit := w.prepare()
	if err = cmp.Or(unfit, err); err != nil {
		return nil, err
	}
	w.box.SetArgs(inspector.Withhold(w.Command))
	etc, hosts := sandbox.Etc(w.links[0].Address)
	w.supervisor, err = supervisor.Open(supervisor.Config{
		Status: control.Status{Mode: "run"}, Input: w.Input, Policy: w.Policy, Inspector: inspector, Log: w.Log, Control: w.Control,
		Session: session.Config{Own: gateAddresses(), Hosts: hosts, OnKill: w.box.Kill, Dead: w.box.Ended, Program: programIn(w.box), OnAsk: func() {
			select {
			case w.asked <- struct{}{}:
			default:
			}
		}},
		Command: audit.Command(w.Command, inspector.Signatures().Mask), Remember: w.Remember, Adopt: w.adopt, Notify: w.Notify,
	})
	if err != nil {
		return etc, err
	}
	for _, name := range w.Taints {
		w.supervisor.Session.Taint(session.Taint{ID: session.NewID(), Name: name, Rule: "--taint", Time: time.Now().UTC()})
	}
	return etc, nil
}

// prepare checks that the policy fits the run, and makes what its rules need.
func (r *Run) prepare() (*inspect.Inspector, error) {
	if r.Prepare != nil {
		if err := r.Prepare(r); err != nil {
			return nil, err
		}
	}
	taints, err := r.Policy.FindTaints(r.Taints)
	if err != nil {
		return nil, fmt.Errorf("--taint: %w", err)
	}
	r.Taints = taints.List()
	for _, port := range r.hostPorts() {
		if slices.ContainsFunc(r.Publish, func(p Published) bool { return p.Host == port || p.Inside == port }) {
			return nil, fmt.Errorf("port %d is given to both --host-port and --publish, which would be a loop: keep one", port)
		}
		if slices.Contains(r.HostPorts, port) && slices.Contains(r.Policy.Sandbox().HostPorts, rules.HostPort{Port: port, Limited: true}) {
			return nil, fmt.Errorf("--host-port %d would lift the limits of the policy's host_port block, which opens that port already: remove the flag", port)
		}
	}
	r.noteLoopback()
	return inspect.Prepare(r.Policy, inspect.NewAuthority)
}

// noteLoopback speaks up about an allow rule for the host's loopback, since the command has its own.
func (r *Run) noteLoopback() {
	for rule := range r.Policy.Rules() {
		byName := slices.ContainsFunc(rule.Domains, func(p outline.Pattern) bool { return p.Name == "localhost" })
		byAddress := slices.ContainsFunc(rule.CIDRs, func(p netip.Prefix) bool { return p.Addr().IsLoopback() })
		if rule.Verdict != rules.Allow.String() || !byName && !byAddress {
			continue
		}
		port := "PORT"
		if len(rule.Ports) == 1 && rule.Ports[0].Low == rule.Ports[0].High {
			port = fmt.Sprint(rule.Ports[0].Low)
		}
		works := "opens nothing"
		if byAddress {
			works = "works only through $POSTERN_PROXY"
		}
		r.Notify(fmt.Sprintf("rule %q %s, since the command has a loopback of its own: to reach the host's, use --host-port %s", rule.Name, works, port))
	}
}

// granted is the policy's files and variables, with what the flags add.
func (r *Run) granted() (rules.Sandbox, error) {
	g := r.Policy.Sandbox()
	g.Home, g.Hide, g.Repository = cmp.Or(r.Home, g.Home), slices.Concat(g.Hide, r.Hide), g.Repository || r.Repository
	g.Sockets, g.Pass, g.Read = slices.Clip(g.Sockets), slices.Clip(g.Pass), slices.Clip(g.Read)
	if r.SSHAgent {
		err := lendAgent(&g, r.Notify)
		return g, err
	}
	return g, nil
}

// hostPorts lists the host's ports that the command gets, by a flag or by the policy.
func (r *Run) hostPorts() []uint16 {
	ports := slices.Clone(r.HostPorts)
	for _, h := range r.Policy.Sandbox().HostPorts {
		ports = append(ports, h.Port)
	}
	return slices.Compact(slices.Sorted(slices.Values(ports)))
}

// supervise gives the sandbox its files and its gate, runs the command, and closes the sandbox.
func (w *wrapped) supervise(etc map[string]string) (status syscall.WaitStatus, err error) {
	granted, err := w.granted()
	if err == nil {
		w.view, err = setFiles(w.box, w.links[0], w.supervisor.Session, view.Request{
			Policy: granted, Read: w.Read, Write: w.Write, Command: w.Command[0], Etc: etc,
			Seal: slices.Concat(w.supervisor.Sealed(), w.Seal), Mask: w.supervisor.Private(),
		}, w.Env, w.Notify)
	}
	if err == nil {
		err = checkIncluded(w.Policy, w.view)
	}
	if err != nil {
		w.box.Close()
		return 0, err
	}

	w.gate, err = openGate(w.supervisor.Session, w.box, w.links)
	if err == nil {
		w.surroundings, err = w.view.OpenSurroundings(w.box.Root())
	}
	if err == nil {
		err = w.joinPorts()
	}
	if err == nil && !w.Rehearsal {
		w.supervisor.Serve()
		if err = w.box.Start(); err == nil {
			status, err = w.wait()
		}
	}
	patience, cancel := w.box.InterruptContext()
	defer cancel()
	if err != nil {
		cancel()
	}
	delivered := w.gate.close(patience)
	w.box.Close()
	if !delivered && err == nil {
		w.Notify(undelivered)
	}
	if w.surroundings != nil {
		for _, notice := range append(w.surroundings.Close(), w.view.Findings()...) {
			w.Notify(notice)
		}
	}
	return status, err
}

func (w *wrapped) wait() (syscall.WaitStatus, error) {
	if w.Input.Ask {
		defer w.startAsking()()
	}
	return w.box.Wait()
}

func (w *wrapped) joinPorts() (err error) {
	for _, port := range w.hostPorts() {
		err = cmp.Or(err, w.gate.join(port, port, w.box.Agent, socket.Here, judge.HostPort, slices.Contains(w.HostPorts, port)))
	}
	for i, p := range w.Publish {
		if !slices.Contains(w.Publish[:i], p) {
			err = cmp.Or(err, w.gate.join(p.Host, p.Inside, socket.Here, w.box.Agent, judge.Published, true))
		}
	}
	return err
}

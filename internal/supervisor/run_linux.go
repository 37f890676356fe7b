// Package supervisor joins a policy, a sandbox, the resolver, the proxy and the
// firewall. It must never start a command before all of them are ready.
package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"postern/firewall"
	"postern/internal/audit"
	"postern/internal/inspect"
	"postern/internal/net/address"
	"postern/internal/net/netns"
	"postern/internal/net/socket"
	"postern/internal/operator/control"
	"postern/internal/sandbox"
	"postern/internal/sandbox/confine"
	"postern/internal/sandbox/view"
	"postern/internal/session"
	"postern/rules"
)

// statusKilled is the exit status of a run that the kill switch ended.
const statusKilled = 122

const undelivered = "a server did not take the last bytes that the command sent, so its flow was reset"

const unanswerable = "without --control nobody can answer for an ask rule, so its flows will wait and be refused"

// Run describes one wrapped command.
type Run struct {
	Command []string
	Policy  *rules.Policy
	// Prepare, if set, fills in Policy and what depends on it, while the sandbox is being built.
	Prepare func(*Run) error
	// Input is what the policy was loaded from.
	Input              rules.Input
	Read, Write, Env   []string
	HostPorts, Publish []uint16
	// Audit is the log's path. If it is empty, a new file is made in the default folder.
	Audit   string
	Signing Signing
	// Control, if set, is the path of a control socket.
	Control string
	// Seal holds further files that the command must not change.
	Seal []string
	// Observe, if set, sees every entry of the audit log, one at a time and before any folding.
	Observe func(audit.Entry)
	// Rehearsal builds and checks everything, but does not start the command.
	Rehearsal bool
	// Notify tells the user something.
	Notify func(string)

	alerts *alerts
}

// Outcome is how a run ended.
type Outcome struct {
	// Status is the exit status, and Signal what ended the command, if anything did.
	Status int
	Signal syscall.Signal
	Audit  string
	// Session is nil if the run failed before it had one.
	Session *session.Session
}

// Do runs the command, and returns when nothing of it is left. The outcome is valid even with an error.
func (r Run) Do() (Outcome, error) {
	defer thrift()()
	o := Outcome{Status: sandbox.StatusFailed}
	// The gate's rules are the same for any policy, so they load while that is read.
	var box *sandbox.Sandbox
	links, rulesets, err := gateLinks(r.Notify)
	if err == nil {
		box, err = sandbox.Launch(r.Command, rulesets, r.Rehearsal)
	}
	inspector, unfit := r.prepare()
	if err = cmp.Or(unfit, err); err != nil {
		if box != nil {
			box.Close()
		}
		return o, err
	}
	box.Amend(inspector.Load().Withhold(r.Command))
	id := session.NewID()
	log, err := r.openLog(id)
	if err != nil {
		box.Close()
		return o, err
	}
	etc, hosts := sandbox.Etc(links[0].Address)
	o.Audit = r.Audit
	o.Session, err = session.Start(session.Config{ID: id, Policy: r.Policy, Inspector: inspector, Log: log, Own: gateAddresses(), Room: newRoom(), Hosts: hosts, OnKill: box.Kill, Dead: box.Ended})
	if err == nil {
		if r.alerts, err = startAlerts(log, o.Session, r.Notify); err == nil {
			err = r.supervise(&o, log, box, links, etc)
		} else {
			box.Close()
		}
		r.alerts.Close()
		_ = o.Session.RecordEnd(&o.Status) // Close has the error
	} else {
		box.Close()
		err = nil
	}
	if logErr := closeLog(log); logErr != nil {
		err = errors.Join(err, logErr)
		if o.Status != statusKilled {
			o.Status, o.Signal = sandbox.StatusFailed, 0
		}
	}
	return o, err
}

// prepare checks that the policy fits the run, and makes what its rules need.
func (r *Run) prepare() (*atomic.Pointer[inspect.Inspector], error) {
	if r.Prepare != nil {
		if err := r.Prepare(r); err != nil {
			return nil, err
		}
	}
	for port := range r.hostPorts() {
		if slices.Contains(r.Publish, port) {
			return nil, fmt.Errorf("port %d is given to both --host-port and --publish, which would be a loop: keep one", port)
		}
		if slices.Contains(r.HostPorts, port) && slices.Contains(r.Policy.Sandbox().HostPorts, rules.HostPort{Port: port, Limited: true}) {
			return nil, fmt.Errorf("--host-port %d would lift the limits of the policy's host_port block, which opens that port already: remove the flag", port)
		}
	}
	if names := r.Policy.LimitedToSources(); names != nil {
		r.Notify("these are about the clients of a gateway, and match nothing here: " + strings.Join(names, ", "))
	}
	if r.Policy.Asks() && r.Control == "" {
		r.Notify(unanswerable)
	}
	return firstInspector(r.Policy, inspect.NewAuthority)
}

// gateLinks leaves IPv6 out where it cannot be filtered.
func gateLinks(notify func(string)) (links []firewall.Gate, rulesets []firewall.Ruleset, err error) {
	for _, link := range sandbox.Gates() {
		ruleset := link.Ruleset()
		switch err := ruleset.Installed(); {
		case ruleset.IPv6 && !netns.HasIPv6():
		case ruleset.IPv6 && err != nil:
			notify("IPv6 is off for the command: " + err.Error())
		case err != nil:
			return nil, nil, err
		default:
			links, rulesets = append(links, link), append(rulesets, ruleset)
		}
	}
	return links, rulesets, nil
}

// hostPorts gives what admits each of the host's ports that the command gets.
func (r *Run) hostPorts() map[uint16]rules.Decision {
	grants := granted("--host-port", rules.ReasonHostPort, r.HostPorts)
	for _, h := range r.Policy.Sandbox().HostPorts {
		grants[h.Port] = r.Policy.DecideHostPort(rules.Flow{Port: h.Port})
	}
	return grants
}

func gateAddresses() *address.Own {
	own := new(address.Own)
	for _, link := range sandbox.Gates() {
		own.Extra = append(own.Extra, link.Address, link.Client)
	}
	return own
}

func (r *Run) openLog(id string) (log *audit.Log, err error) {
	if r.Audit, err = logPath(r.Audit, "run", id); err != nil {
		return nil, err
	}
	return r.Signing.openLog(r.Audit, audit.Options{Observe: r.Observe})
}

// supervise furnishes the sandbox, runs the command, and closes the sandbox.
func (r *Run) supervise(o *Outcome, log *audit.Log, box *sandbox.Sandbox, links []firewall.Gate, etc map[string]string) error {
	// The socket must exist before the view is planned, to be masked in it.
	var ctl *control.Server
	if r.Control != "" {
		var err error
		if ctl, err = control.Listen(r.Control); err != nil {
			box.Close()
			return err
		}
		defer ctl.Close()
	}
	v, err := r.furnish(box, links[0], o.Session.Inspector(), etc)
	if err != nil {
		box.Close()
		return err
	}
	g, err := openGate(o.Session, box.Gate, links)
	if err == nil {
		err = cmp.Or(
			g.join(r.hostPorts(), box.Agent, socket.Here),
			g.join(granted("--publish", session.ReasonPublish, r.Publish), socket.Here, box.Agent))
	}
	if ctl != nil {
		ctl.Serve(newSupervisor(wrapped{g, v, r.Input.Paths}, r.alerts, r.Input, log, control.Status{Mode: "run", Audit: r.Audit}))
	}
	var status syscall.WaitStatus
	if err == nil && !r.Rehearsal {
		if err = box.Start(); err == nil {
			status, err = box.Wait()
		}
	}
	patience, cancel := box.Interruptible()
	defer cancel()
	if err != nil {
		cancel()
	}
	delivered := g.close(patience)
	box.Close()
	if !delivered && err == nil {
		r.Notify(undelivered)
	}
	for _, notice := range v.Disarm() {
		r.Notify(notice)
	}

	var notStarted *sandbox.StartError
	switch {
	case o.Session.Killed() != nil:
		o.Status, err = statusKilled, nil
	case errors.As(err, &notStarted):
		o.Status = notStarted.Status
	case err != nil:
	case status.Signaled():
		o.Status, o.Signal = 128+int(status.Signal()), status.Signal()
	default:
		o.Status = status.ExitStatus()
	}
	return err
}

func (r *Run) furnish(box *sandbox.Sandbox, link firewall.Gate, inspector *inspect.Inspector, etc map[string]string) (*view.View, error) {
	request := view.Request{
		Policy: r.Policy.Sandbox(), Read: r.Read, Write: r.Write, Command: r.Command[0],
		Seal: slices.Concat(r.Input.Paths, r.Policy.Files(), r.alerts.sealed, r.Seal), Mask: r.Signing.Private(r.Audit),
		Etc: etc,
	}
	if r.Control != "" {
		request.Mask = append(request.Mask, r.Control)
	}
	return furnish(box, link, inspector, request, r.Env, r.Notify)
}

// furnish adds to a request what every sandbox needs, and gives the sandbox its files and variables.
func furnish(box *sandbox.Sandbox, link firewall.Gate, inspector *inspect.Inspector, request view.Request, variables []string, notify func(string)) (*view.View, error) {
	request.Path, request.MaskSockets = os.Getenv("PATH"), !confine.BlocksSockets()
	if self, err := os.Executable(); err == nil {
		request.Seal = append(request.Seal, self)
	}
	if folder, err := audit.DefaultFolder(); err == nil {
		request.Mask = append(request.Mask, folder)
	}
	request.Mask = append(append(request.Mask, defaultState), inspector.Files()...)
	if inspector.CAFile != "" {
		request.Seal = append(request.Seal, inspector.CAFile)
	}
	v, err := view.Plan(request)
	if err != nil {
		return nil, err
	}
	for _, notice := range v.Notices {
		notify(notice)
	}
	own := inspector.Placeholders()
	own["HOME"], own["PWD"], own["POSTERN_PROXY"] = v.Home, v.Dir, "http://"+netip.AddrPortFrom(link.Address, link.ProxyPort).String()
	env, err := sandbox.Environment(request.Policy.Pass, own, variables)
	if err != nil {
		return nil, err
	}
	if inspector.Authority != nil {
		env = entrust(v, inspector.Authority, env, notify)
	}
	return v, box.Furnish(v, inspector.Withhold(env))
}

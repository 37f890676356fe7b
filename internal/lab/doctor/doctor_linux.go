// Package doctor checks what postern needs of a machine. It must never change
// the machine, and never report a fault without its fix.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"postern/firewall"
	"postern/internal/audit"
	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/plain"
	"postern/internal/reason"
	"postern/internal/sandbox"
	"postern/internal/sandbox/confine"
	"postern/internal/supervisor"
	"postern/internal/supervisor/gateway"
	"postern/internal/supervisor/wrap"
	"postern/rules"
)

type check struct {
	name string
	// required is false for what postern can do without.
	required bool
	run      func() error
}

// Examine prints a line for each check, and reports whether all the required ones passed.
func Examine(out io.Writer) (fit bool) {
	fit = true
	for _, c := range []check{
		{"Linux 5.12 or later", true, kernel},
		{"user namespaces", true, sandbox.Probe},
		{"iptables", true, firewall.Ruleset{}.Installed},
		{"ip6tables (without it, commands get no IPv6)", false, firewall.Ruleset{IPv6: true}.Installed},
		{"a folder for audit logs", true, auditFolder},
		{"Landlock blocks the host's Unix sockets", false, lacking(confine.BlocksSockets,
			"sockets in shared folders are masked instead, which misses those made after the start: use a kernel with Landlock ABI 9")},
		{"Landlock keeps signals inside", false, lacking(confine.BlocksSignals,
			"a command can signal the other processes of its job: use Linux 6.12 or later, with landlock in lsm=")},
		{"postern-agent can confine its tools", false, confine.CheckTools},
		{"ping sockets", false, lacking(socket.CanPing, "allowed pings cannot be relayed: run "+reason.PingFix)},
	} {
		fit = c.report(out) && fit
	}
	return fit && check{"a trial sandbox, with its mounts, link, rules and packet queue", true, trial}.report(out)
}

// ExamineSegment does the same for what a gateway on these interfaces would share the machine with.
func ExamineSegment(ctx context.Context, out io.Writer, interfaces []string, marks packet.Marks) (fit bool) {
	findings, err := gateway.Survey(ctx, interfaces, marks)
	fit = check{"the interfaces, and other owners' rules can be read", true, func() error { return err }}.report(out)
	for _, f := range findings {
		if f.Fix == "" {
			fmt.Fprintf(out, "ok       %s; postern allows for that\n", plain.Text(f.What))
		} else {
			fmt.Fprintf(out, "CLASH    %s\n         %s\n", plain.Text(f.What), plain.Text(f.Fix))
			fit = false
		}
	}
	return check{"a gateway's rules load, in a namespace of their own", true, func() error { return gateway.Rehearse(ctx) }}.report(out) && fit
}

func (c check) report(out io.Writer) bool {
	err := c.run()
	switch {
	case err == nil:
		fmt.Fprintf(out, "ok       %s\n", c.name)
	case c.required:
		fmt.Fprintf(out, "MISSING  %s\n         %s\n", c.name, plain.Text(err.Error()))
	default:
		fmt.Fprintf(out, "note     %s: no\n         %s\n", c.name, plain.Text(err.Error()))
	}
	return err == nil || !c.required
}

func lacking(has func() bool, consequence string) func() error {
	return func() error {
		if !has() {
			return errors.New(consequence)
		}
		return nil
	}
}

func kernel() error {
	if errors.Is(unix.MountSetattr(-1, "", 0, new(unix.MountAttr)), unix.ENOSYS) {
		return errors.New("this kernel lacks mount_setattr: upgrade it")
	}
	return nil
}

func auditFolder() error {
	folder, err := audit.DefaultFolder()
	if err != nil {
		return err
	}
	for errors.Is(unix.Access(folder, unix.F_OK), unix.ENOENT) {
		folder = filepath.Dir(folder)
	}
	if err := unix.Access(folder, unix.W_OK|unix.X_OK); err != nil {
		return fmt.Errorf("%s: %w: set XDG_STATE_HOME to a folder of yours, or use --audit", folder, err)
	}
	return nil
}

func trial() error {
	_, err := wrap.Run{Command: []string{"true"}, Policy: new(rules.Policy), Log: supervisor.Log{Path: os.DevNull}, Rehearsal: true, Notify: func(string) {}}.Do()
	return err
}

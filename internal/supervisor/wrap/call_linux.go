package wrap

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"postern/firewall"
	"postern/internal/lang/tooling"
	"postern/internal/sandbox"
	"postern/internal/sandbox/view"
	"postern/internal/session"
	"postern/rules"
)

// lastBytesPatience is how long a server may take over what a tool sent before it ended.
const lastBytesPatience = 5 * time.Second

// Call describes one call of a tool, in a sandbox and behind a gate of its own.
type Call struct {
	Tool       sandbox.Tool
	Files      view.Tool
	MaxRuntime time.Duration
	// Policy holds the tool's rules alone, and Parent is the agent's session.
	Policy     *rules.Policy
	Parent     *session.Session
	Seal, Mask []string
	// Output and Errors take the tool's two streams.
	Output, Errors io.Writer
	// Started, if set, is given the call's session before the tool runs.
	Started func(*session.Session)
	Notify  func(string)
}

// Do runs the tool, and returns when nothing of it is left. The end of ctx kills
// it. An error that is a [sandbox.StartError] may be the tool's fault.
func (c Call) Do(ctx context.Context) (Outcome, error) {
	o := Outcome{Status: sandbox.StatusFailed}
	links, rulesets, err := gateLinks(c.Notify)
	if err != nil {
		return o, err
	}
	box, err := sandbox.LaunchTool(c.Tool, rulesets, c.Output, c.Errors)
	if err != nil {
		return o, err
	}
	defer context.AfterFunc(ctx, box.Kill)()
	etc, hosts := sandbox.Etc(links[0].Address)
	o.Session = c.Parent.Child(session.Config{Policy: c.Policy, Own: gateAddresses(), Hosts: hosts, OnKill: box.Kill, Dead: box.Ended, Program: programIn(box)})
	v, err := setFiles(box, links[0], o.Session, view.Request{
		Policy: c.Policy.Sandbox(), Tool: &c.Files, Etc: etc,
		Seal: slices.Concat(c.Seal, c.Policy.Files()), Mask: slices.Clone(c.Mask),
	}, nil, c.Notify)
	if err == nil {
		o.Status, err = c.supervise(ctx, o.Session, box, links)
		box.Close()
		for _, notice := range v.Findings() {
			c.Notify(notice)
		}
	} else {
		box.Close()
		o.Session.End()
	}
	if ctx.Err() != nil || o.Session.Killed() != nil { // whatever step that cut short
		o.Status, err = statusSignalKill, nil
	}
	return o, err
}

const statusSignalKill = 128 + 9

func (c Call) supervise(ctx context.Context, s *session.Session, box *sandbox.Sandbox, links []firewall.Gate) (int, error) {
	g, err := openGate(s, box, links)
	patience, giveUp := context.WithCancel(ctx)
	defer giveUp()
	if err != nil || s.Killed() != nil {
		giveUp()
		g.close(patience)
		return sandbox.StatusFailed, err
	}
	if c.Started != nil {
		c.Started(s)
	}
	timer := time.AfterFunc(c.MaxRuntime, box.Kill)
	status, why, err := box.RunTool()
	late := !timer.Stop()
	if late || err != nil {
		giveUp()
	}
	defer time.AfterFunc(lastBytesPatience, giveUp).Stop()
	if delivered := g.close(patience); !delivered && !late && err == nil && ctx.Err() == nil {
		c.Notify(undelivered)
	}
	if why != "" {
		c.Notify(why)
	}
	if late {
		c.Notify(fmt.Sprintf("the tool was ended: it ran for more than %v (max_runtime_s)", c.MaxRuntime))
		return tooling.StatusOutOfTime, nil
	}
	return exitStatus(status, err), err
}

package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"postern/internal/audit"
	"postern/internal/judge"
	"postern/internal/review/explain"
	"postern/internal/test/dice"
	"postern/rules"
)

const trialsPerPolicy = 60

var (
	seed          = flag.Uint64("seed", 1, "the seed of random policies, flows and delays")
	judgePolicies = flag.Int("policies", 3, "how many random policies TestOneJudge tries in each mode")
)

// TestOneJudge requires that the far side, the audit log, policy explain and a reload all tell the judge's story.
func TestOneJudge(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"run", "serve"} {
		var mu sync.Mutex
		seen, total := map[string]int{}, 0
		count := func(what ...string) {
			mu.Lock()
			defer mu.Unlock()
			for _, one := range what {
				seen[one]++
			}
		}
		for i := range uint64(*judgePolicies) {
			t.Run(fmt.Sprint(mode, "/seed=", *seed+i), func(t *testing.T) {
				d := dice.New(*seed + i)
				trials, requests := d.Trials(trialsPerPolicy), (*seed+i)%3 != 0
				c := newCourt(t, mode, d.Scope())
				c.enact(d.Policy(trials, requests))
				if (*seed+i)%2 == 0 {
					c.useBackEnd("legacy")
				}
				c.boot()
				for _, trial := range trials {
					end := c.try(trial)
					count("trials", end.Verdict.String(), string(end.Reason))
				}
				c.enact(d.Policy(trials, requests))
				count(c.reload()...)
				c.adjourn()
			})
		}
		t.Cleanup(func() {
			t.Logf("%s: %v", mode, seen)
			total = seen["trials"]
			for what, least := range map[string]int{"allow": total / 10, "deny": total / 10, "kill": total / 10, "approved": 1, "lived on": 1, "cut": 1} {
				if total >= 3*trialsPerPolicy && seen[what] < least {
					t.Errorf("%s: only %d of %d trials: %s", mode, seen[what], total, what)
				}
			}
		})
	}
}

// try makes a trial as a client would, and returns the judge's last plan for it.
func (c *court) try(t dice.Trial) judge.Plan {
	steps := c.follow(t, nil)
	if t.Address.Is6() && t.Via == "" && steps[0].Carry == judge.Hold && t.Name != "" { // a stand-in address is IPv4
		t.Via = "connect"
		if t.Protocol != "tcp" {
			t.Via, t.Protocol, t.Port = "", "dns", 0
		}
	}
	var pinned []rules.Name
	for _, name := range t.Neighbours {
		lookup := dice.Trial{Client: t.Client, Name: name, Address: t.Address, Protocol: "dns"}
		if end := judge.Outcome(c.follow(lookup, nil)); end.Verdict == rules.Allow {
			c.try(lookup)
			pinned = append(pinned, end.Name)
		}
	}
	steps = c.follow(t, pinned)
	end, before := steps[len(steps)-1], len(c.decisions())
	if t.Explained(steps[0].Passes() || t.Via != "" && c.resolves(t)) && pinned == nil && len(c.approved(t)) == 0 {
		said, want := c.explain(t), judge.Outcome(steps)
		equal(c.t, fmt.Sprintf("explain of %+v", t), fmt.Sprint(said.Verdict, said.Rule, said.Reason, said.DryRun), fmt.Sprint(want.Verdict.String(), want.Rule, string(want.Reason), want.DryRun))
	}

	to := t.Address
	c.publish(t)
	if t.Name != "" && t.Via == "" {
		to = c.resolve(t)
		held := steps[0].Carry == judge.Hold
		answered := (end.Passes() || slices.ContainsFunc(steps, isFlow)) && (!held || t.Address.Is4())
		if to.IsValid() != answered || answered && (to == t.Address) == held {
			c.t.Fatalf("%+v: the lookup gave %v; the judge says %+v", t, to, steps)
		}
		if t.Protocol == "dns" || !to.IsValid() {
			c.compare(t, end, before)
			return end
		}
	}
	sent := make(chan *call, 1)
	go func() {
		defer close(sent)
		sent <- c.send(t, to)
	}()
	for _, step := range steps {
		if step.Carry == judge.Hold && isFlow(step) {
			held := c.awaitPending(1)
			equal(c.t, fmt.Sprintf("%+v is held by", t), held.Rule, step.Rule)
			c.ctl("approve " + held.ID).exits(0)
			c.approved(t).Add(judge.Judge{Policy: c.enacted}.Awaited(step.Flow))
		}
	}
	made := <-sent
	c.checkFarSide(t, steps, made.reply)
	if end.Verdict == rules.Allow && t.Protocol == "tcp" {
		made.plan = end
		c.live = append(c.live, made)
	}
	c.compare(t, end, before)
	return end
}

func isFlow(p judge.Plan) bool { return p.Question.Way != judge.Lookup }

func (c *court) follow(t dice.Trial, pinned []rules.Name) []judge.Plan {
	v := t.Visit()
	v.Pinned = pinned
	if c.mode == "serve" {
		v.Source = t.Source()
	}
	return judge.Judge{Policy: c.enacted, Approvals: c.approved(t)}.Follow(v)
}

func (c *court) resolves(t dice.Trial) bool {
	return t.Name == "" || c.follow(dice.Trial{Client: t.Client, Name: t.Name, Address: t.Address, Protocol: "dns"}, nil)[0].Passes()
}

func (c *court) explain(t dice.Trial) (answer explain.Answer) {
	args := append([]string{postern, "policy", "explain", "--json", t.Target()}, c.flags...)
	if t.Name != "" {
		args = append(args, "--resolves-to="+t.Address.String())
	}
	if c.mode == "serve" {
		args = append(args, "--source="+t.Source().String())
	}
	p := c.start(c.command(args...)).wait()
	if json.Unmarshal([]byte(p.stdout.String()), &answer) != nil || (answer.Verdict == "allow") != p.ProcessState.Success() {
		c.t.Fatal(p)
	}
	return answer
}

// checkFarSide requires that the client's bytes arrived only if they were allowed, and a packet only if a plan dialed.
func (c *court) checkFarSide(t dice.Trial, steps []judge.Plan, reply string) {
	destination, allowed := netip.AddrPortFrom(t.Address, uint16(t.Port)).String(), steps[len(steps)-1].Verdict == rules.Allow
	dialed := slices.ContainsFunc(steps, func(p judge.Plan) bool { return p.Carry == judge.Peek }) && t.Via != "get"
	switch heard := strings.Contains(c.heard.String(), destination+"\n"); {
	case t.Protocol == "tcp" && (heard != allowed || strings.Contains(reply, "welcome") != allowed):
		c.t.Fatalf("%+v: the server heard it: %t; the client got %q; the judge says %+v", t, heard, reply, steps)
	case allowed || dialed:
		eventually(c.t, func() bool { return c.arrivals(destination) > 0 }, func() string { return fmt.Sprintf("%+v: nothing arrived; the judge says %+v", t, steps) })
	default:
		equal(c.t, fmt.Sprintf("%+v: packets at the far side", t), c.arrivals(t.Address.String()), 0)
		if t.Port != 0 {
			c.shut = append(c.shut, destination)
		}
	}
}

// compare waits for the record of the judge's last plan, and undoes a kill.
func (c *court) compare(t dice.Trial, want judge.Plan, before int) {
	agrees := func(d audit.Decision) bool {
		about := d.Address == t.Address || !d.Address.IsValid() && d.Name == t.Name
		return about && (d.Kind == audit.DNS) != isFlow(want) && (d.Kind == audit.HTTP || want.Question.Request == nil) &&
			d.Verdict == want.Verdict.String() && d.Rule == want.Rule && d.Reason == string(want.Reason) && d.DryRun == want.DryRun
	}
	poll(c.t, time.Millisecond, patience/9, func() bool { return slices.ContainsFunc(c.decisions()[before:], agrees) }, func() string {
		return fmt.Sprintf("%+v: the judge says %+v, but the log has %+v", t, want, c.decisions()[before:])
	})
	c.expected = append(c.expected, c.logged[before+slices.IndexFunc(c.logged[before:], agrees)])
	if want.Verdict != rules.Kill || want.DryRun {
		return
	}
	c.live = slices.DeleteFunc(c.live, func(made *call) bool { return c.mode == "run" || made.Client == t.Client })
	if c.mode == "run" { // a gateway's client keeps its session, and so its approvals
		clear(c.approved(t))
		c.client(1).wait().exits(122)
		c.boot()
	} else {
		c.ctl("release " + t.Source().String()).exits(0)
	}
}

// reload puts the latest policy in force under the live flows, and says what became of each.
func (c *court) reload() (fates []string) {
	c.foreseen = len(c.decisions())
	c.ctl("reload").exits(0)
	close(c.goOn)
	var cut []*call
	for _, made := range c.live {
		now, stands := judge.Judge{Policy: c.enacted, Approvals: c.approved(made.Trial)}.Review(made.plan)
		if !stands {
			cut = append(cut, made)
			continue
		}
		fates = append(fates, "lived on")
		if !made.await("more", patience/9) {
			c.t.Errorf("%+v was cut by the reload; the judge says %+v", made.Trial, now)
		}
	}
	for _, made := range cut { // all that was to come has come by now
		fates = append(fates, "cut")
		if made.await("more", 20*time.Millisecond) {
			c.t.Errorf("%+v outlived the reload", made.Trial)
		}
	}
	return fates
}

// adjourn checks that nothing came late: no packet, and no refusal that the judge did not foretell.
func (c *court) adjourn() {
	c.halt()
	c.reached("", strings.Join(c.shut, " "))
	for _, d := range c.decisions()[:c.foreseen] {
		if d.Verdict != "allow" && d.Verdict != "ask" && d.Reason != "link_local" && !slices.Contains(c.expected, d) {
			c.t.Errorf("an unforeseen refusal: %+v", d)
		}
	}
}

package agent

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"net/url"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"postern/agent/internal/executor"
	"postern/dnsguard"
	"postern/internal/audit"
	"postern/internal/inspect"
	"postern/internal/lang/signature"
	"postern/internal/lang/tooling"
	"postern/internal/net/address"
	"postern/internal/operator/control"
	"postern/internal/plain"
	"postern/internal/sandbox"
	"postern/internal/session"
	"postern/internal/supervisor"
	"postern/internal/tool/knowledge"
	"postern/internal/tool/toolguard"
	"postern/rules"
)

// toolbox is the guarded tools of one session. It makes one call at a time.
type toolbox struct {
	supervisor *supervisor.Supervisor
	authority  func() (*inspect.Authority, error)
	barred     []netip.AddrPort
	private    []string
	resolver   *dnsguard.Guard
	store      *knowledge.Store
	setup      atomic.Pointer[setup]
	// refused says that the audit log has a refusal worth pointing to.
	refused atomic.Bool

	// turn is held for the length of a call, and guards what was spent on calls.
	turn  chan struct{}
	calls map[string]int64
	cost  int64

	mu     sync.Mutex
	tokens int64
	// used holds the tools whose output the model may have read.
	used      []string
	rehearsed bool
}

// setup is what follows from one policy.
type setup struct {
	policy     *rules.Policy
	inspection *inspect.Inspector
	signatures signature.Set
	guards     map[string]toolguard.Guard
	offers     []tooling.Offer
}

func openToolbox(ctx context.Context, s Session, private []string, onKill func()) (*toolbox, error) {
	if len(s.Policy.Paths) == 0 {
		return nil, errors.New("there is no policy, and so no tool: name one with --policy")
	}
	notify := func(notice string) { fmt.Fprintln(s.Stderr, "postern:", plain.Text(notice)) }
	policy, err := supervisor.Load(s.Policy, notify)
	if err != nil {
		return nil, err
	}
	b := &toolbox{authority: sync.OnceValues(inspect.NewAuthority), private: private, turn: make(chan struct{}, 1), calls: map[string]int64{}}
	if b.barred, err = locate(ctx, s.Ollama); err != nil {
		return nil, err
	}
	k, err := b.assemble(policy)
	if err != nil {
		return nil, err
	}
	b.setup.Store(k)
	b.supervisor, err = supervisor.Open(supervisor.Config{
		Status: control.Status{Mode: "agent"}, Input: s.Policy, Policy: policy, Inspector: k.inspection, Control: s.Control,
		Log:     supervisor.Log{Path: s.Audit, Key: s.AuditKey, Spool: s.AuditSpool},
		Session: session.Config{Own: new(address.Own), OnKill: onKill}, Adopt: b.adopt, Notify: notify,
	})
	if err != nil {
		return nil, err
	}
	b.resolver = dnsguard.New(b.supervisor.Session, func(netip.Addr) *session.Session { return nil })
	b.private = append(b.private, b.supervisor.Private()...)
	if notes := policy.Tooling().Knowledge; notes != nil {
		b.private = append(b.private, notes.Snapshot)
		if b.store, err = knowledge.Serve(ctx, notes, knowledge.Ollama(s.Ollama)); err != nil {
			return nil, errors.Join(err, b.close(tooling.StatusFailed))
		}
	}
	b.supervisor.Serve()
	return b, nil
}

// locate lists where the model's server can be reached, and where one usually is.
func locate(ctx context.Context, server *url.URL) ([]netip.AddrPort, error) {
	const usualPort = 11434
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", server.Hostname())
	if err != nil {
		return nil, fmt.Errorf("cannot find Ollama: %w: check --ollama and $OLLAMA_HOST", err)
	}
	port, err := strconv.ParseUint(server.Port(), 10, 16)
	if err != nil {
		port = map[string]uint64{"http": 80, "https": 443}[server.Scheme]
	}
	barred, own := []netip.AddrPort{netip.AddrPortFrom(loopback, usualPort)}, new(address.Own)
	for _, a := range addresses {
		a = address.Canonical(a)
		if a.IsUnspecified() || own.Contains(a) {
			a = loopback
		}
		barred = append(barred, netip.AddrPortFrom(a, uint16(port)))
	}
	return barred, nil
}

func (b *toolbox) assemble(policy *rules.Policy) (*setup, error) {
	config := policy.Tooling()
	if len(config.Tools) == 0 {
		return nil, errors.New(`the policy declares no tool: add a block such as tool "date" { command = ["date"] }`)
	}
	prepared, err := inspect.Prepare(policy, b.authority)
	if err != nil {
		return nil, err
	}
	k := &setup{policy: policy, inspection: prepared, guards: map[string]toolguard.Guard{}}
	k.signatures = signature.NewSet(slices.Concat(prepared.Literals(), config.Signatures, passedSecrets(policy))...)
	for _, tool := range config.Tools {
		if tool.Command != nil || tool.HTTP != nil {
			if err := executor.Check(tool); err != nil {
				return nil, err
			}
		}
		g := toolguard.Guard{Tool: tool, Policy: policy.ForTool(tool.Name, b.barred), Signatures: k.signatures}
		g.Resolve = func(ctx context.Context, name rules.Name) ([]netip.Addr, error) {
			lookup := b.supervisor.Session.Child(session.Config{Policy: g.Policy, Own: new(address.Own)})
			defer lookup.End()
			addresses, _, err := b.resolver.Resolve(ctx, lookup, rules.Flow{Name: name})
			return addresses, err
		}
		k.guards[tool.Name], k.offers = g, append(k.offers, g.Offer())
	}
	return k, nil
}

// passedSecrets makes a signature of each variable that tools are given and whose name says that it is secret.
func passedSecrets(policy *rules.Policy) (secrets []signature.Signature) {
	const shortest = 8
	secret := regexp.MustCompile(`(?i)TOKEN|SECRET|PASSW|CREDENTIAL|KEY$`)
	env, _ := sandbox.Environment(policy.Sandbox().Pass, nil, nil) // only a flag can be wrong
	for _, variable := range env {
		if name, value, _ := strings.Cut(variable, "="); secret.MatchString(name) && len(value) >= shortest {
			secrets = append(secrets, signature.Literal("$"+name, value))
		}
	}
	return secrets
}

// adopt puts a reloaded policy in force, for the call under way too.
func (b *toolbox) adopt(policy *rules.Policy) (revoked int, err error) {
	k, err := b.assemble(policy)
	if err != nil {
		return 0, err
	}
	old := b.setup.Load()
	was, now := old.policy.Tooling(), policy.Tooling()
	if !reflect.DeepEqual(old.offers, k.offers) || was.Agent != now.Agent || !sameSnapshot(was.Knowledge, now.Knowledge) {
		return 0, errors.New("the model, the knowledge and what the model was told of its tools cannot change in a session: undo that change, or start it again")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.setup.Store(k)
	b.supervisor.Session.SetInspector(k.inspection)
	b.supervisor.Session.SetPolicy(policy)
	b.resolver.Forget()
	for _, call := range b.supervisor.Session.Children() {
		revoked += b.refresh(call)
	}
	return revoked, nil
}

func (b *toolbox) refresh(call *session.Session) (revoked int) {
	return call.SetPolicy(b.setup.Load().guards[call.Policy().ToolName()].Policy)
}

func sameSnapshot(a, b *tooling.Knowledge) bool {
	return a == b || a != nil && b != nil && a.Snapshot == b.Snapshot && a.MaxResults == b.MaxResults && slices.Equal(a.PublicKeys, b.PublicKeys)
}

// stop ends the call under way, and lets no other begin.
func (b *toolbox) stop(cancel context.CancelCauseFunc) {
	cancel(os.ErrClosed)
	b.turn <- struct{}{}
}

func (b *toolbox) close(status int) error {
	if b.store != nil {
		b.store.Close()
	}
	b.resolver.Close(context.Background())
	return b.supervisor.Close(status)
}

func (b *toolbox) Offers() []tooling.Offer { return b.setup.Load().offers }

func (b *toolbox) Begin(task, model, digest string) error {
	screen := func(text string) string { return plain.Clip(audit.Screen(b.Mask(text)), audit.MaxStory) }
	return b.supervisor.Session.Tell(audit.Session, "task", "", audit.Story{Task: screen(task), Model: screen(model), Digest: screen(digest)})
}

func (b *toolbox) Mask(text string) string {
	return toolguard.Clean(b.setup.Load().signatures.Secrets(), text, math.MaxInt).Text
}

// budgets lists the policies whose token budgets hold. A tool's own holds from its first call.
func (b *toolbox) budgets() []*rules.Policy {
	k := b.setup.Load()
	policies := []*rules.Policy{k.policy}
	for _, name := range b.used {
		policies = append(policies, k.guards[name].Policy)
	}
	return policies
}

func (b *toolbox) Allowance() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	least := int64(-1)
	for _, policy := range b.budgets() {
		if _, left := policy.DecideTokens(b.tokens); left >= 0 && (least < 0 || left < least) {
			least = left
		}
	}
	return int(least)
}

func (b *toolbox) Spend(tokens int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tokens += int64(tokens)
	for _, policy := range b.budgets() {
		if d, _ := policy.DecideTokens(b.tokens); d.Verdict == rules.Kill && (!d.DryRun || !b.rehearsed) && b.supervisor.Session.Killed() == nil {
			b.rehearsed = true
			b.supervisor.Session.Record(session.Decided(audit.Session, d))
		}
	}
	if b.supervisor.Session.Killed() != nil {
		return tooling.ErrKilled
	}
	return nil
}

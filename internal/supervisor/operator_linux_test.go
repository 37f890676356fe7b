package supervisor

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"postern/internal/inspect"
	"postern/internal/operator/control"
	"postern/rules"
)

// oneClient is a gateway whose kernel answers with err.
type oneClient struct {
	Clients
	member Member
	err    error
}

func (c *oneClient) Members() []Member        { return []Member{c.member} }
func (c *oneClient) Flush() error             { return c.err }
func (c *oneClient) Describe(*control.Status) {}
func (c *oneClient) Problem() error           { return nil }

func TestOperatorHearsWhenTheKernelCannotBeTold(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	input := rules.Input{Paths: []string{filepath.Join(t.TempDir(), "p.hcl")}}
	check(os.WriteFile(input.Paths[0], nil, 0o600))
	policy, err := rules.Load(input)
	check(err)
	inspector, err := inspect.Prepare(policy, inspect.NewAuthority)
	check(err)
	clients, adopted := new(oneClient), 0
	s, err := Open(Config{
		Input: input, Policy: policy, Inspector: inspector, Log: Log{Path: os.DevNull}, Clients: clients, Notify: func(string) {},
		Adopt: func(*rules.Policy) (int, error) { adopted++; return 0, nil },
	})
	check(err)
	defer func() { check(s.Close(0)) }()
	clients.member.Session = s.Session
	_, err = s.Reload()
	check(err)

	clients.err = errors.New("no buffer space")
	if _, err := s.Reload(); !errors.Is(err, ErrUncut) || !errors.Is(err, clients.err) || adopted != 2 || s.Status().ReloadError != "" {
		t.Errorf("the reload gave %v; %d were adopted, and the status says %q", err, adopted, s.Status().ReloadError)
	}
	if err := s.Kill(s.Session.ID()); !errors.Is(err, ErrUncut) || s.Session.Killed() == nil {
		t.Errorf("the kill gave %v, and left %v", err, s.Session.Killed())
	}
}

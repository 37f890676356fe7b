package gateway

import (
	"reflect"

	"postern/internal/inspect"
	"postern/internal/lang/outline"
	"postern/internal/supervisor"
	"postern/rules"
)

func (s *server) noteUnused(policy *rules.Policy) {
	if s.config.Monitor {
		s.config.Logger.Warn("MONITORING: whatever lacks only a rule is let through, for every client")
	} else if names := supervisor.Monitored(policy); names != nil {
		s.config.Logger.Warn("MONITORING: whatever lacks only a rule is let through, for some clients", "clients", names)
	}
	if names := policy.ForAgentOnly(); len(names) > 0 {
		s.config.Logger.Warn("only postern-agent sees a model and its calls, so these trip nothing here", "settings", names)
	}
	if !reflect.DeepEqual(policy.Sandbox(), rules.Sandbox{}) {
		s.config.Logger.Warn("filesystem, environment and host_port are for postern run: a client's own files and variables are beyond a gateway's reach")
	}
}

// Members lists the clients.
func (s *server) Members() []supervisor.Member { return s.roster.members() }

func (s *server) adopt(policy *rules.Policy) (revoked int, err error) {
	s.adopting.Lock()
	defer s.adopting.Unlock()
	inspector, err := inspect.Prepare(policy, s.authority)
	if err != nil {
		return 0, err
	}
	if err := s.segment.allow(policy); err != nil {
		return 0, err
	}
	s.Session.SetInspector(inspector)
	s.roster.policy.Store(policy)
	revoked = s.review()
	s.path.Resolver.Forget()
	s.noteUnused(policy)
	s.config.Logger.Info("reloaded", "rules", policy.Len(), "revoked", revoked)
	return revoked, nil
}

// Flush returns when the kernel carries no flow that has been cut.
func (s *server) Flush() error {
	table := s.segment.opened.Load()
	if table == nil {
		return nil
	}
	s.path.Proxy.AwaitVerdicts()
	return table.Flush()
}

// review judges every live flow again. The caller holds s.adopting.
func (s *server) review() int {
	policy := s.roster.policy.Load()
	revoked := s.Session.SetPolicy(policy)
	for _, m := range s.Members() {
		revoked += m.Session.SetPolicy(policy)
		for _, f := range m.Session.Flows() {
			if m.MAC != nil && !policy.MayUse([6]byte(m.MAC), f.Source) {
				f.Cut()
				revoked++
			}
		}
	}
	return revoked
}

// Enrol begins the session of a declared client.
func (s *server) Enrol(declared outline.Client) (supervisor.Member, error) {
	client, err := s.roster.recall(declared.MAC.String(), declared.Addresses)
	return supervisor.Member{Session: client, MAC: declared.MAC, Addresses: declared.Addresses}, err
}

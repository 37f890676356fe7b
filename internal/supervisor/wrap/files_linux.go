package wrap

import (
	"fmt"
	"maps"
	"net/netip"
	"os"

	"postern/firewall"
	"postern/internal/audit"
	"postern/internal/inspect/trust"
	"postern/internal/sandbox"
	"postern/internal/sandbox/confine"
	"postern/internal/sandbox/view"
	"postern/internal/session"
	"postern/internal/supervisor"
	"postern/rules"
)

// checkIncluded keeps a repository from granting itself files, or declaring a command, through a file that the policy includes.
func checkIncluded(policy *rules.Policy, v *view.View) error {
	for _, power := range policy.Parts().Powers {
		if v.CanWrite(power.Place.File) {
			return fmt.Errorf("%s: an included file in a folder that the command can write may hold only rules and tests, and this is %s: "+
				"move it to another file or, if you trust this one, add --policy %s", power.Place, power.Word, power.Place.File)
		}
	}
	return nil
}

// setFiles adds to a request what every sandbox needs, and gives the sandbox its files and variables.
func setFiles(box *sandbox.Sandbox, link firewall.Gate, s *session.Session, request view.Request, variables []string, notify func(string)) (*view.View, error) {
	inspector, forGit := s.Inspector(), make(chan map[string][]byte, 1)
	go func(identity bool) { forGit <- gitFiles(s.Policy().Secrets(), identity) }(request.Policy.Repository)
	request.Path, request.MaskSockets = os.Getenv("PATH"), !confine.BlocksSockets()
	if self, err := os.Executable(); err == nil {
		request.Seal = append(request.Seal, self)
	}
	if folder, err := audit.DefaultFolder(); err == nil {
		request.Mask = append(request.Mask, folder)
	}
	request.Mask = append(append(request.Mask, supervisor.DefaultState), inspector.Files()...)
	if inspector.CAFile != "" {
		request.Seal = append(request.Seal, inspector.CAFile)
	}
	v, err := view.Plan(request)
	if err == nil {
		err = v.Give(request.Policy.Files)
	}
	if err != nil {
		return nil, err
	}
	for _, notice := range v.Notices {
		notify(notice)
	}
	own := map[string]string{}
	if files := <-forGit; files != nil {
		v.AddFiles(files, nil)
		own["GIT_CONFIG_SYSTEM"] = gitSystem
	}
	maps.Copy(own, request.Policy.Set)
	maps.Copy(own, inspector.Placeholders())
	own["HOME"], own["PWD"], own["POSTERN_PROXY"] = v.Home, v.Dir, "http://"+netip.AddrPortFrom(link.Address, link.ProxyPort).String()
	env, err := sandbox.Environment(request.Policy.Pass, own, variables)
	if err != nil {
		return nil, err
	}
	if inspector.Authority != nil {
		added := trust.Add(inspector.Authority.Certificate(), env)
		v.AddFiles(added.Files, added.Covers)
		for _, notice := range added.Notices {
			notify(notice)
		}
		env = added.Env
	}
	box.Configure(v, inspector.Withhold(env))
	return v, nil
}

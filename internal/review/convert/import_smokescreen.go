package convert

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"postern/rules"
)

const (
	defaultRole  = "default"
	webPortsOnly = "the names are allowed on ports 80 and 443 only, and where they lead to public addresses: add ports or resolves_to for more"
)

// smokescreen reads one role of an ACL. There a role's own domains beat the
// global deny list, which beats the global allow list and the role's action.
func (i *importer) smokescreen(text []byte) {
	top := i.fields(i.onlyDocument(text), "version", "services", "default", "global_allow_list", "global_deny_list")
	if !strings.EqualFold(i.text(top["version"]), "v1") {
		i.fail(1, "this is not a smokescreen ACL of version v1: name one that begins with version: v1")
	}
	name, node := i.role(top)
	role := i.fields(node, "name", "project", "action", "allowed_domains", "allowed_external_proxies", "mitm_domains")
	if i.err != nil {
		return
	}
	for _, key := range []string{"allowed_external_proxies", "mitm_domains"} {
		if role[key] != nil {
			i.noteAt(role[key].Line, "left out %s: set it up anew, with an upstream or a secret block", key)
		}
	}
	own, shared, denied := i.globs(role["allowed_domains"]), i.globs(top["global_allow_list"]), i.globs(top["global_deny_list"])
	switch action := strings.ToLower(i.text(role["action"])); action {
	case "enforce":
	case "open", "report":
		i.noteAt(role["action"].Line, `the action %s refuses only the global deny list, so it becomes domains = ["*"]: remove that rule to enforce`, action)
		i.domains("allow", name+"-"+action, []string{"*"}, nil)
	default:
		i.fail(node.Line, "%.80q is not an action: write enforce, report or open", action)
	}
	i.domains("allow", name, own, nil)
	i.domains("allow", "global-allow-list", shared, nil)
	i.domains("deny", "global-deny-list", denied, overlapping(own, denied))
	i.note(webPortsOnly)
}

// role picks one, since a policy for several would give each the others' names.
func (i *importer) role(top map[string]*yaml.Node) (string, *yaml.Node) {
	roles := map[string]*yaml.Node{}
	name := defaultRole
	for _, service := range i.items(top["services"]) {
		name = i.text(i.fields(service)["name"])
		if name == "" || roles[name] != nil {
			i.fail(service.Line, "this service has no name of its own: give it one")
		}
		roles[name] = service
	}
	several := len(roles) > 1
	if top[defaultRole] != nil && roles[defaultRole] == nil {
		roles[defaultRole] = top[defaultRole]
	}
	names := strings.Join(slices.Sorted(maps.Keys(roles)), ", ")
	switch {
	case len(roles) == 0:
		i.fail(1, "this ACL has no service and no default, so it allows nothing: add one")
	case i.Select != "":
		name = i.Select
		if roles[name] == nil {
			i.fail(1, "no service is named %q: give --select one of %s", name, names)
		}
	case several:
		i.fail(top["services"].Line, "there are several services, and one policy would give each the others' access: give --select one of %s", names)
	case len(roles) > 1:
		i.noteAt(top[defaultRole].Line, "left out the default role: --select default imports it")
	}
	return name, roles[name]
}

func (i *importer) globs(n *yaml.Node) (list []string) {
	for _, item := range i.items(n) {
		rest, below := strings.CutPrefix(i.text(item), "*.")
		switch name, a, err := rules.ParseHost(rest); {
		case a.IsValid() && !below:
			i.noteAt(item.Line, "left out the address %s: a rule with cidrs would also match the names that lead there", a)
		case err != nil || !name.IsValid():
			i.fail(item.Line, "%.260q is not a domain glob: write one such as example.com or *.example.com", item.Value)
		case below:
			list = append(list, "*."+name.String())
		default:
			list = append(list, name.String())
		}
	}
	return list
}

// overlapping keeps the globs that share a name with any of the others.
func overlapping(globs, others []string) (kept []string) {
	listed, holdsListed := map[string]bool{}, map[string]bool{}
	for _, other := range others {
		listed[other] = true
		for _, wider := range widerGlobs(other) {
			holdsListed[wider] = true
		}
	}
	for _, glob := range globs {
		if listed[glob] || holdsListed[glob] || slices.ContainsFunc(widerGlobs(glob), func(wider string) bool { return listed[wider] }) {
			kept = append(kept, glob)
		}
	}
	return kept
}

func widerGlobs(glob string) (list []string) {
	for _, rest, found := strings.Cut(glob, "."); found; _, rest, found = strings.Cut(rest, ".") {
		list = append(list, "*."+rest)
	}
	return list
}

// domains writes a rule, unless it has no names.
func (i *importer) domains(verdict, label string, names, except []string) {
	i.destinations(verdict, label, "domains", names, func() { i.out.Strings("except", except) })
}

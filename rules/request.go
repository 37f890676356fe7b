package rules

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"postern/internal/lang/outline"
	"postern/internal/lang/urlpath"
	"postern/rules/internal/syntax"
)

// request is one kind of request that a rule is about. A nil list is no limit.
type request struct {
	methods []string
	paths   []*urlpath.Glob
	actions
}

func (r request) matches(method, path string) bool {
	return (r.methods == nil || slices.Contains(r.methods, method)) &&
		(r.paths == nil || slices.ContainsFunc(r.paths, func(g *urlpath.Glob) bool { return g.Match(path) }))
}

func anyMatches(requests []request, method, path string, a outline.Action) bool {
	return slices.ContainsFunc(requests, func(r request) bool { return r.matches(method, path) && r.admit(a) })
}

// looselyMatches also reads a request as a lenient server would.
func looselyMatches(requests []request, f Flow) bool {
	return anyMatches(requests, f.Method, f.Path, f.Action) || anyMatches(requests, strings.ToUpper(f.Method), urlpath.Loose(f.Path), f.Action)
}

// mayUse reports whether a request could fetch what some are about. A formality fetches nothing.
func mayUse(requests []request, f Flow) bool {
	return looselyMatches(requests, f) && (f.Action != outline.Formality || payloadOf(requests, f.Method, f.Path) == 0)
}

// payloadOf is what the body of a request that matches must be read as, or zero.
func payloadOf(requests []request, method, path string) (kind outline.Payload) {
	for _, r := range requests {
		if r.payload != 0 && r.matches(method, path) {
			kind = r.payload
		}
	}
	return kind
}

// takesRequest reports whether a rule with methods or paths matches. Before there
// is a request, an allow does, so that one can be made, and a deny or kill does not.
func (m *match) takesRequest(r *rule) bool {
	switch {
	case m.Method == "":
		return r.verdict == Allow
	case r.verdict == Allow:
		return anyMatches(r.requests, m.Method, m.Path, m.Action)
	}
	return looselyMatches(r.requests, m.Flow)
}

// judgePush refuses git's first request of a push, which differs from a fetch's
// only in its query, wherever the git shorthand would refuse the push itself.
func (p *Policy) judgePush(f Flow, byGit bool) (d Decision, refused bool) {
	repository, isFirst := strings.CutSuffix(f.Path, "/info/refs")
	if !isFirst {
		return d, false
	}
	f.Method, f.Path, f.Push, f.Action = http.MethodPost, repository+"/git-receive-pack", false, ""
	d = p.Decide(f)
	return d, d.Verdict != Allow && (byGit || d.Forbids())
}

// requestAttributes reads methods and paths into one kind of request.
func (d *decoder) requestAttributes(into *[]request, known attributes) attributes {
	one := func() *request {
		if *into == nil {
			*into = make([]request, 1)
		}
		return &(*into)[0]
	}
	known["methods"] = func(v syntax.Value) { one().methods = syntax.Some(d.Reader, v, parseMethod) }
	known["paths"] = func(v syntax.Value) { one().paths = syntax.Some(d.Reader, v, parseRoute) }
	return known
}

func parseMethod(text string) (string, error) {
	method := strings.ToUpper(text)
	if method == "" || method == http.MethodConnect || strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != "" {
		return "", syntax.Wrong(text, "is not a method that a rule can name", `write one such as "GET"; leave methods out to mean all`)
	}
	return method, nil
}

func parseRoute(text string) (*urlpath.Glob, error) {
	g, err := urlpath.ParseGlob(text)
	if err != nil {
		return nil, syntax.Wrong(text, err.Error(), `write a path alone, such as "/acme/*/issues" or "/docs/**"`)
	}
	return g, nil
}

// git spells out the requests of git's smart HTTP protocol.
func (d *decoder) git(r *draft, v syntax.Value) {
	if !d.Expect(v, syntax.Map) {
		return
	}
	r.git = true
	if len(v.Keys) == 0 {
		d.Report(v.Range, "this map is empty", `write git = { fetch = ["owner/name"] }`)
	}
	var branches actions
	push := -1
	for i, key := range v.Keys {
		verb, _ := syntax.One(d.Reader, key, parseChoice("something that git does", "fetch", "push", "branches"))
		d.unique(verb+" in rule "+r.name, key.Range, "merge the two")
		switch verb {
		case "branches":
			branches = newActions(outline.Push, syntax.Some(d.Reader, v.Items[i], parseBranch))
			continue
		case "push":
			push = len(r.requests)
		}
		opening, exchange := request{methods: []string{http.MethodGet}}, request{methods: []string{http.MethodPost}}
		for _, repository := range syntax.Some(d.Reader, v.Items[i], parseRepository) {
			for _, base := range []string{repository, repository + ".git"} {
				refs, _ := urlpath.ParseGlob("/" + base + "/info/refs") // parseRepository has tried the longest
				service, _ := urlpath.ParseGlob("/" + base + map[string]string{"fetch": "/git-upload-pack", "push": "/git-receive-pack"}[verb])
				opening.paths, exchange.paths = append(opening.paths, refs), append(exchange.paths, service)
			}
		}
		r.requests = append(r.requests, exchange)
		if r.verdict == Allow || verb == "fetch" {
			r.requests = append(r.requests, opening)
		}
	}
	switch {
	case branches.payload == 0:
	case push < 0 || r.verdict != Allow:
		d.Report(v.Range, "branches limits the push of an allow rule", `write it there, as in git = { push = ["acme/widgets"], branches = ["agent/**"] }`)
	default:
		r.requests[push].actions = branches
	}
}

func parseRepository(text string) (string, error) {
	name := strings.TrimSuffix(strings.Trim(text, "/"), ".git")
	if _, err := urlpath.ParseGlob("/" + name + ".git/git-receive-pack"); err != nil || name == "" || regexp.MustCompile(`:|//|(^|/)\.\.?$`).MatchString(name) {
		return "", syntax.Wrong(text, "is not the path of a repository", `write one such as "acme/widgets" or "acme/*", with the host in domains`)
	}
	return name, nil
}

// checkRequests reports limits on requests that could not be enforced.
func (d *decoder) checkRequests(b block, r *draft) {
	written := b.Body.Attributes
	for _, word := range []string{"methods", "paths", "git", "mcp", "inspect"} {
		switch a := written[word]; {
		case a == nil || word == "inspect" && !r.inspect:
		case r.verdict == Ask || (word == "inspect" || word == "mcp") && r.verdict != Allow:
			d.Report(a.NameRange, word+" does not belong in this kind of rule", "move it to an allow rule")
		case b.listing("domains") == nil:
			d.Report(a.NameRange, word+" needs domains, since TLS is inspected by name", "name the server in domains, with resolves_to if its address is private")
		case slices.ContainsFunc(r.protocols, func(p Protocol) bool { return p != TCP }):
			d.Report(a.NameRange, word+" can be enforced only over tcp", "make another rule for the other protocols")
		case word != "git" && word != "inspect" && r.git:
			d.Report(a.NameRange, "git stands for methods and paths of its own", "put "+word+" in another rule")
		}
	}
	if a := written["inspect"]; a != nil && !r.inspect && r.requests != nil {
		d.Report(a.NameRange, "methods and paths cannot be enforced without inspection", "remove inspect, or them")
	}
}

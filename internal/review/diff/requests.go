package diff

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"postern/internal/lang/outline"
	"postern/internal/lang/urlpath"
)

const (
	everyPath     = "/**"
	advertisement = "/info/refs"
	receivePack   = "/git-receive-pack"
	pushQuery     = "?service=git-receive-pack"
)

// requestLists numbers the rules' lists of requests from 1.
type requestLists struct {
	known  numbering[string]
	lists  [][]outline.Request
	cached map[string]*requestClasses
}

// listedTrait is a trait that one policy gives a name.
type listedTrait struct {
	trait
	side int
	// alone says that the other policy does not.
	alone bool
}

func (r *requestLists) number(list []outline.Request) int {
	if list == nil {
		return 0
	}
	n, isNew := r.known.of(fmt.Sprintf("%q", list))
	if isNew {
		r.lists = append(r.lists, list)
	}
	return n + 1
}

func (r *requestLists) classes(limits []listedTrait, b *budget) *requestClasses {
	var numbers []int
	pushes := 0
	for _, t := range limits {
		numbers = append(numbers, t.requests)
		if t.git || !outline.Grants(t.verdict) {
			pushes = 1
		}
	}
	numbers = sortedSet(numbers)
	key := spell(append([]int{pushes}, numbers...))
	if r.cached[key] == nil {
		var all []outline.Request
		for _, n := range numbers {
			all = append(all, r.lists[n-1]...)
		}
		if r.cached == nil {
			r.cached = map[string]*requestClasses{}
		}
		r.cached[key] = newRequestClasses(all, pushes == 1, b)
	}
	return r.cached[key]
}

// disguisable reports whether a path could fit a pattern that the new policy allows
// and yet be read, by a lenient server, as one that only the old policy refuses:
// /a%2Fb fits /*. Samples cannot settle that, but a differing beginning rules it out.
func (r *requestLists) disguisable(limits []listedTrait) bool {
	var opened, lifted []string
	for _, t := range limits {
		for _, request := range r.lists[t.requests-1] {
			for _, glob := range request.Paths {
				switch start, _, wild := strings.Cut(glob, "*"); {
				case t.side == 1 && outline.Grants(t.verdict) && wild:
					// An unfinished escape, or what follows a semicolon, may be read as anything.
					opened = append(opened, urlpath.Loose(start[:strings.IndexAny(start+"%", "%;")]))
				case t.side == 0 && !outline.Grants(t.verdict) && t.alone:
					lifted = append(lifted, start)
				}
			}
		}
	}
	return slices.ContainsFunc(lifted, func(a string) bool {
		return slices.ContainsFunc(opened, func(b string) bool { return strings.HasPrefix(a, b) || strings.HasPrefix(b, a) })
	})
}

func (s *space) doubted() (doubts []Setting) {
	for _, rule := range sortedSet(slices.Clone(s.doubts)) {
		doubts = append(doubts, Setting{
			Name: fmt.Sprintf("rule %q", rule), Effect: Unproven, Position: s.policies[0].Position(rule),
			Note: "it no longer refuses some paths that, spelled another way (as /a%2Fb is /a/b), may fit an allowed pattern",
		})
	}
	return doubts
}

// requestClasses has a sample of each way in which some methods and paths can match.
type requestClasses struct {
	methods []string
	globs   []string
	samples []request
}

type request struct {
	method, path string
	push         bool
	// action is a sample of pattern.
	action, pattern outline.Action
	// fits holds the indexes of the globs that match its path.
	fits []int
}

func newRequestClasses(all []outline.Request, pushes bool, b *budget) *requestClasses {
	c := &requestClasses{globs: []string{everyPath}}
	for _, r := range all {
		c.methods, c.globs = append(c.methods, r.Methods...), append(c.globs, r.Paths...)
	}
	actions := actionSamples(all)
	c.methods, c.globs = sortedSet(c.methods), sortedSet(c.globs)
	dividing := slices.Clone(c.globs)
	var parsed []*urlpath.Glob
	for _, text := range c.globs {
		if repository, isPush := strings.CutSuffix(text, receivePack); isPush && pushes {
			dividing = append(dividing, repository+advertisement)
		}
		glob, _ := urlpath.ParseGlob(text)
		parsed = append(parsed, glob)
	}
	paths, err := urlpath.Classes(dividing)
	if err != nil {
		b.left, b.err = -1, fmt.Errorf("%w: give a name fewer patterns with several stars", err)
	}
	for _, path := range slices.Clone(paths) {
		// A rule that refuses reads // as /, so a star that matched nothing is no fair sample.
		if strings.Contains(path, "//") {
			paths = slices.Insert(paths, slices.Index(paths, path), strings.ReplaceAll(strings.ReplaceAll(path, "//", "/x0/"), "//", "/x0/"))
		}
	}
	for _, path := range paths {
		if !b.spend(len(parsed) * (len(c.methods) + 1)) {
			break
		}
		var fits []int
		for i, glob := range parsed {
			if glob.Match(path) {
				fits = append(fits, i)
			}
		}
		for _, method := range append(slices.Clip(c.methods), c.otherMethod()) {
			c.samples = append(c.samples, request{method: method, path: path, fits: fits})
			for i := 0; i < len(actions) && b.spend(1); i++ {
				c.samples = append(c.samples, request{method, path, false, actions[i].action, actions[i].pattern, fits})
			}
			if pushes && strings.HasSuffix(path, advertisement) {
				c.samples = append(c.samples, request{method: method, path: path, push: true, fits: fits})
			}
		}
	}
	return c
}

// actionSamples fills each pattern's stars with what no pattern spells, so that others match it only where they have stars too.
func actionSamples(all []outline.Request) (samples []request) {
	var patterns []outline.Action
	depth := 0
	for _, r := range all {
		patterns = append(patterns, r.Actions...)
	}
	if patterns == nil {
		return nil
	}
	for _, p := range patterns {
		depth = max(depth, strings.Count(string(p), "/"))
	}
	for _, p := range sortedSet(append(patterns, outline.Invoke+"*", outline.Update+"refs/**", outline.Delete+"refs/**", outline.OtherCall, outline.Formality)) {
		for n := 0; n == 0 || n <= depth && strings.Contains(string(p), "**"); n++ {
			sample := strings.NewReplacer("**", "~"+strings.Repeat("/~", n), "*", "~").Replace(string(p))
			samples = append(samples, request{action: outline.Action(sample), pattern: p})
		}
	}
	return samples
}

// describeActions is nil if the change is to the requests whatever they ask for.
func (c *requestClasses) describeActions(method string, changed map[int]bool) (patterns []outline.Action) {
	for i, r := range c.samples {
		switch {
		case r.method != method || !changed[i]:
		case r.action == "" && !r.push:
			return nil
		case r.pattern.Name() != "":
			patterns = append(patterns, r.pattern)
		}
	}
	return sortedSet(patterns)
}

func (c *requestClasses) otherMethod() string {
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodPatch} {
		if !slices.Contains(c.methods, method) {
			return method
		}
	}
	return slices.Max(c.methods) + "X"
}

// Requests is some methods on some paths.
type Requests struct {
	// Methods is empty for every method but ExceptMethods.
	Methods       []string `json:"methods,omitempty"`
	ExceptMethods []string `json:"except_methods,omitempty"`
	// Paths may hold more than has changed, where patterns overlap in part.
	Paths       []string `json:"paths"`
	ExceptPaths []string `json:"except_paths,omitempty"`
	// Actions, unless empty, limits the change to bodies that ask for some of these refs or tools.
	Actions []outline.Action `json:"actions,omitempty"`
}

// recordRequests keeps as one piece the requests that change alike.
func (s slice) recordRequests(hits []hit, name member, classes *requestClasses) {
	type where struct {
		place  member
		kind   Kind
		stated bool
	}
	type likeness struct {
		where
		grounds [2]string
	}
	at := func(h hit) where { return where{h.place, h.answers.kind(), h.flow.Unpinned} }
	byRequests := map[where]bool{}
	for _, h := range hits {
		byRequests[at(h)] = byRequests[at(h)] || h.request >= 0
	}
	for _, group := range groupBy(hits, func(h hit) likeness { return likeness{at(h), h.answers.grounds()} }) {
		changed := map[int]bool{}
		for _, h := range group {
			changed[h.request] = true
		}
		first := slices.IndexFunc(group, func(h hit) bool { return h.request >= 0 })
		if first >= 0 {
			s.record(group[first], name, classes.describe(changed))
		} else if !byRequests[at(group[0])] { // or else the flow opens and closes with its requests
			s.record(group[0], name, nil)
		}
	}
}

// describe is nil if every request has changed.
func (c *requestClasses) describe(changed map[int]bool) (described []Requests) {
	var known numbering[string]
	other := c.otherMethod()
	for _, method := range append(slices.Clip(c.methods), other) {
		paths, except := c.describePaths(method, changed)
		if paths == nil {
			continue
		}
		actions := c.describeActions(method, changed)
		n, isNew := known.of(quoted(paths) + quoted(except) + fmt.Sprint(actions))
		if isNew {
			described = append(described, Requests{Paths: paths, ExceptPaths: except, Actions: actions})
		}
		if r := &described[n]; method != other {
			r.Methods = append(r.Methods, method)
		} else {
			r.Methods, r.ExceptMethods = nil, slices.DeleteFunc(slices.Clone(c.methods), func(m string) bool { return slices.Contains(r.Methods, m) })
		}
	}
	if len(described) == 1 {
		if r := described[0]; len(r.Methods)+len(r.ExceptMethods)+len(r.ExceptPaths)+len(r.Actions) == 0 && r.Paths[0] == everyPath {
			return nil
		}
	}
	return described
}

// describePaths picks few patterns that together cover what changed for a method.
func (c *requestClasses) describePaths(method string, changed map[int]bool) (paths, except []string) {
	var hit, spared []request
	hits := make([]int, len(c.globs))
	for i, r := range c.samples {
		switch {
		case r.method != method:
		case changed[i]:
			hit = append(hit, r)
			for _, g := range r.fits {
				hits[g]++
			}
		case !r.push && r.action == "":
			spared = append(spared, r)
		}
	}
	// A pattern is loose by as many unchanged classes as no except can take out of it.
	loose := make([]int, len(c.globs))
	untouched := func(g int) bool { return hits[g] == 0 }
	for _, r := range spared {
		if !slices.ContainsFunc(r.fits, untouched) {
			for _, g := range r.fits {
				loose[g]++
			}
		}
	}
	chosen, excepted := map[int]bool{}, map[int]bool{}
	for _, r := range hit {
		chosen[slices.MinFunc(r.fits, func(a, b int) int {
			return cmp.Or(loose[a]-loose[b], hits[b]-hits[a], len(c.globs[b])-len(c.globs[a]))
		})] = true
	}
	for _, r := range spared {
		if i := slices.IndexFunc(r.fits, untouched); i >= 0 && slices.ContainsFunc(r.fits, func(g int) bool { return chosen[g] }) {
			excepted[r.fits[i]] = true
		}
	}
	spell := func(set map[int]bool) (globs []string) {
		for _, g := range slices.Sorted(maps.Keys(set)) {
			globs = append(globs, c.globs[g])
		}
		return globs
	}
	return spell(chosen), spell(excepted)
}

package convert

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go4.org/netipx"

	"postern/internal/lang/portset"
)

// These bound what a squid.conf may name besides itself, and its http_access lines.
const (
	maxSquidFiles  = 200
	maxSquidAccess = 1000
)

// squidConf is a whole squid.conf. There the first line that matches decides, so each allow loses what the denies before it match.
type squidConf struct {
	*importer
	acls         map[string]*squidACL
	access       []*squidAccess
	files, bytes int
}

// squidAccess is what an http_access line matches. For a deny it may be more, and for an allow less.
type squidAccess struct {
	allow bool
	at    string
	label string
	// to is nil for every destination. It is negated if but is set.
	to      *squidACL
	but     bool
	sources *netipx.IPSet
	// tunnels holds the ports for CONNECT, and plain those for other requests.
	tunnels, plain portset.Set
}

func (i *importer) squidConf(lines []squidLine) {
	c := &squidConf{importer: i, acls: map[string]*squidACL{}}
	c.read(squidLines([]byte(builtInACLs)))
	c.read(lines)
	if len(c.access) > maxSquidAccess {
		c.fail(1, "there are more than %d http_access lines: import its lists one by one, with --select", maxSquidAccess)
		return
	}
	for n, a := range c.access {
		for _, earlier := range c.access[:n] {
			if a.allow && !earlier.allow {
				c.narrow(a, earlier)
			}
		}
	}
	for n, a := range c.access {
		if a.allow {
			c.writeAllow(a)
		} else if a.to != nil && !a.but {
			c.writeDeny(a, c.access[:n], c.access[n+1:])
		}
	}
	if !slices.ContainsFunc(c.access, (*squidAccess).opens) {
		c.note("no http_access line could be taken to allow anything")
	}
	c.note("the names are allowed where they lead to public addresses: add resolves_to for more")
}

func (c *squidConf) read(lines []squidLine) {
	var others []string
	for _, l := range lines {
		switch directive := strings.ToLower(l.words[0]); {
		case l.is("acl"):
			c.acl(l)
		case l.is("http_access"):
			c.httpAccess(l)
		case l.is("include"):
			c.include(l)
		case directive == "if":
			c.fail(l.number, "a part of this file holds only if a condition does: keep the lines that count, and remove if, else and endif")
		case strings.HasSuffix(directive, "_access"), directive == "ssl_bump", directive == "url_rewrite_program":
			c.noteAt(l.number, "left out %s: if it refuses anything, write a deny rule for that", directive)
		case !slices.Contains(others, directive):
			others = append(others, directive)
		}
	}
	if others != nil {
		c.note("left out what is not about access: %s", strings.Join(others, ", "))
	}
}

func (c *squidConf) include(l squidLine) {
	for _, word := range l.words[1:] {
		pattern := c.beside(strings.Trim(word, `"`))
		paths, _ := filepath.Glob(pattern) // a bad pattern matches nothing
		_, err := os.ReadDir(filepath.Dir(pattern))
		if paths == nil && !strings.Contains(pattern, "*") {
			paths = []string{pattern}
		}
		for n := 0; err == nil && n < len(paths); n++ {
			var text []byte
			outer := c.Path
			text, err = c.readBeside(cmp.Or(absolute(paths[n]), paths[n]))
			c.Path = paths[n]
			c.read(squidLines(text))
			c.Path = outer
		}
		if err != nil {
			c.noteAt(l.number, "%v, and it may refuse anything: put it there, or remove the include", err)
			c.access = append(c.access, c.everything(l, false))
		}
	}
}

func absolute(path string) string {
	whole, _ := filepath.Abs(path) // without it, the path fails when it is read
	return whole
}

func (c *squidConf) everything(l squidLine, allow bool) *squidAccess {
	all := portset.New([]portset.Range{{Low: 1, High: 65535}})
	return &squidAccess{allow: allow, at: strings.TrimSuffix(c.at(l.number, ""), ": "), sources: everywhere, tunnels: all, plain: all}
}

func (c *squidConf) httpAccess(l squidLine) {
	verdict := strings.ToLower(l.words[1])
	if verdict != "allow" && verdict != "deny" || len(l.words) < 3 {
		c.fail(l.number, "this is not an http_access line: write allow or deny, and then the names of ACLs")
		return
	}
	a := c.everything(l, verdict == "allow")
	a.label = strings.ReplaceAll(strings.Join(l.words[2:], "-"), "!", "not-")
	for _, word := range l.words[2:] {
		name, negated := strings.CutPrefix(word, "!")
		acl := c.acls[strings.ToLower(name)]
		switch {
		case acl != nil && acl.kind == "proto" && !negated: // Squid's own pages
			return
		case acl != nil && a.limit(acl, negated):
		case a.allow:
			c.noteAt(l.number, "left out this allow: postern cannot say what %s matches", word)
			return
		default:
			c.noteAt(l.number, "this deny is taken to refuse more than it does: postern cannot say what %s matches", word)
		}
	}
	c.access = append(c.access, a)
}

// limit reports false for a condition that it cannot add.
func (a *squidAccess) limit(acl *squidACL, negated bool) bool {
	switch ports := portset.New(acl.ports); {
	case acl.kind == "src" && negated:
		a.sources = without(a.sources, acl.set())
	case acl.kind == "src":
		a.sources = intersect(a.sources, acl.set())
	case acl.kind == "port" && negated:
		a.tunnels, a.plain = a.tunnels.Without(ports), a.plain.Without(ports)
	case acl.kind == "port":
		a.tunnels, a.plain = a.tunnels.Intersect(ports), a.plain.Intersect(ports)
	case acl.kind == "method" && negated:
		a.tunnels = nil
	case acl.kind == "method":
		a.plain = nil
	case acl.kind == "proto":
	case a.to == nil && (acl.kind == "dstdomain" || acl.kind == "dst" && !negated):
		a.to, a.but = acl, negated
	default:
		return false
	}
	return true
}

func (a *squidAccess) ports() portset.Set { return portset.New(slices.Concat(a.tunnels, a.plain)) }

func (a *squidAccess) opens() bool { return a.allow && len(a.ports()) > 0 && !isEmpty(a.sources) }

func (a *squidAccess) meets(b *squidAccess) bool {
	return overlap(a.sources, b.sources) && (a.tunnels.Intersect(b.tunnels) != nil || a.plain.Intersect(b.plain) != nil)
}

func (a *squidAccess) hasPortsOf(b *squidAccess) bool {
	return b.tunnels.Without(a.tunnels) == nil && b.plain.Without(a.plain) == nil
}

func (a *squidAccess) hasSourcesOf(b *squidAccess) bool {
	return isEmpty(without(b.sources, a.sources))
}

// narrow takes out of an allow all that an earlier deny may match. A deny of listed destinations becomes a rule instead.
func (c *squidConf) narrow(a, deny *squidAccess) {
	switch {
	case !a.meets(deny), deny.to != nil && !deny.but:
		return
	case deny.but && a.to == nil:
		a.to = deny.to
	case deny.but && a.but:
		a.tunnels, a.plain = nil, nil
	case deny.but:
		a.to = &squidACL{kind: "dstdomain", globs: slices.Concat(covered(a.to.globs, deny.to.globs), covered(deny.to.globs, a.to.globs))}
	case deny.hasPortsOf(a):
		a.sources = without(a.sources, deny.sources)
	default:
		a.tunnels, a.plain = a.tunnels.Without(deny.tunnels), a.plain.Without(deny.plain)
	}
	if !a.opens() {
		c.note("%s: left out this allow: the line at %s may refuse all of it", a.at, deny.at)
	}
}

// covered keeps the globs that the others hold whole.
func covered(globs, others []string) []string {
	listed := map[string]bool{}
	for _, other := range others {
		listed[other] = true
	}
	return slices.DeleteFunc(slices.Clone(globs), func(glob string) bool {
		return !listed[glob] && !slices.ContainsFunc(widerGlobs(glob), func(wider string) bool { return listed[wider] })
	})
}

func (c *squidConf) limits(a *squidAccess, ports portset.Set) {
	c.out.Ports(ports)
	if !a.sources.Equal(everywhere) {
		c.out.Strings("sources", spellPrefixes(a.sources.Prefixes()))
		c.note("a rule with sources holds only for the clients of serve")
	}
}

func (c *squidConf) writeAllow(a *squidAccess) {
	if !a.opens() {
		return
	}
	names, except, cidrs := []string{"*"}, []string(nil), []string(nil)
	switch {
	case a.to == nil:
		c.note("%s: this allows every name, but no address by itself: add a rule with cidrs for any that is needed", a.at)
	case a.but && !isEmpty(a.to.set()):
		c.note("%s: left out this allow: its exceptions are both names and addresses", a.at)
		return
	case a.but:
		except = a.to.globs
	case a.to.kind == "dst":
		names, cidrs = nil, spellPrefixes(a.to.set().Prefixes())
	default:
		names = a.to.globs
	}
	web := a.plain.Without(a.tunnels).Intersect(portset.Of(80))
	if a.tunnels != nil {
		c.destinations("allow", a.label, "domains", names, func() {
			c.out.Strings("except", except)
			c.limits(a, a.tunnels)
		})
		c.destinations("allow", a.label, "cidrs", cidrs, func() { c.limits(a, a.tunnels) })
	}
	if web != nil {
		c.destinations("allow", a.label+"-http", "domains", names, func() {
			c.out.Strings("except", except)
			c.limits(a, web)
			c.out.Set("inspect", "true # so nothing but HTTP passes, as in Squid")
		})
	}
	if rest := a.plain.Without(a.tunnels); rest.Without(web) != nil || rest != nil && cidrs != nil {
		c.note("%s: of the ports that take no CONNECT, only 80 is kept, and only for names: add the others that are needed", a.at)
	}
}

// writeDeny spares the names of an earlier allow, where no later one could admit more of them than that does.
func (c *squidConf) writeDeny(deny *squidAccess, before, after []*squidAccess) {
	after = slices.DeleteFunc(slices.Clone(after), func(a *squidAccess) bool { return !a.opens() || !a.meets(deny) })
	if len(after) == 0 {
		return
	}
	var except []string
	for _, a := range before {
		switch {
		case !a.opens() || !a.meets(deny):
		case a.to != nil && !a.but && !slices.ContainsFunc(after, func(later *squidAccess) bool { return !a.hasSourcesOf(later) || !a.hasPortsOf(later) }):
			except = append(except, overlapping(a.to.globs, deny.to.globs)...)
		default:
			c.note("%s: this deny also holds against the allow before it, at %s", deny.at, a.at)
		}
	}
	c.destinations("deny", deny.label, "domains", deny.to.globs, func() {
		c.out.Strings("except", except)
		c.limits(deny, deny.limitedPorts())
	})
	c.destinations("deny", deny.label+"-addresses", "cidrs", spellPrefixes(deny.to.set().Prefixes()), func() { c.limits(deny, deny.limitedPorts()) })
}

// limitedPorts is nil for all, so that a deny stops lookups too.
func (a *squidAccess) limitedPorts() portset.Set {
	if ports := a.ports(); len(ports) != 1 || ports[0].Low > 1 || ports[0].High < 65535 {
		return ports
	}
	return nil
}

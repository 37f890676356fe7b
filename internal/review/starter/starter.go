// Package starter writes a first policy for this machine, from what its package managers say of
// themselves. It must never write a credential, nor run anything that the working directory chooses.
package starter

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"postern/internal/lang/outline"
	"postern/internal/lang/preset"
	"postern/internal/net/address"
	"postern/internal/review/compose"
	"postern/rules"
)

// needs is what one package manager must have inside a sandbox.
type needs struct {
	*asker
	name       string
	servers    []server
	set, files map[string]string
	read       []string
	notes      []string
}

type server struct {
	host string
	port uint16
	// private says that the manager signs in there.
	private bool
}

// Write asks each package manager that is installed, and returns the policy. notify is told what it lacks.
func Write(ctx context.Context, presets []string, notify func(string)) ([]byte, error) {
	var included []string
	for _, name := range presets {
		included = append(included, preset.Path(name))
	}
	base, err := rules.Load(rules.Input{Paths: included})
	if err != nil {
		return nil, err
	}
	a, err := newAsker(ctx)
	if err != nil {
		return nil, err
	}
	defer a.close()

	var f compose.File
	f.Comment("A first policy for this machine. Packages can be downloaded, and not published.")
	f.Strings("include", included)
	all := needs{set: map[string]string{}, files: map[string]string{}}
	for _, n := range askAll(a) {
		n.write(ctx, &f)
		for _, note := range n.notes {
			f.Comment("%s: %s", n.name, note)
			notify(n.name + ": " + note)
		}
		maps.Copy(all.set, n.set)
		maps.Copy(all.files, n.files)
		all.read = append(all.read, n.read...)
	}
	all.writeSandbox(&f, base.Sandbox())
	text, _, err := f.Load("the new policy")
	return text, err
}

func askAll(a *asker) (found []*needs) {
	var asking sync.WaitGroup
	for _, m := range managers() {
		if i := slices.IndexFunc(m.programs, func(name string) bool { return a.find(name) != "" }); i >= 0 {
			n := &needs{asker: a, name: m.programs[0], set: map[string]string{}, files: map[string]string{}}
			found = append(found, n)
			asking.Go(func() {
				if err := m.ask(n, m.programs[i]); err != nil {
					n.notes = append(n.notes, "it did not say where it downloads from: "+err.Error())
				}
			})
		}
	}
	asking.Wait()
	return found
}

func (n *needs) placeholder(host string) string {
	return "postern-" + n.name + "-" + host + "-placeholder"
}

// use allows downloads from a URL's server, and returns the URL with a placeholder for any credential. It is empty if that is not of the web.
func (n *needs) use(text string) string {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return ""
	}
	s := server{host: strings.ToLower(u.Hostname()), port: map[string]uint16{"http": 80, "https": 443}[u.Scheme], private: u.User != nil}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); err == nil {
		s.port = uint16(port)
	}
	if i := slices.IndexFunc(n.servers, func(known server) bool { return known.host == s.host && known.port == s.port }); i >= 0 {
		n.servers[i].private = n.servers[i].private || s.private
	} else {
		n.servers = append(n.servers, s)
	}
	if s.private {
		// With no real password beside it, the name is the credential.
		if password, _ := u.User.Password(); password == "" || password == "x-oauth-basic" {
			u.User = url.User(n.placeholder(s.host))
		} else {
			u.User = url.UserPassword(u.User.Username(), n.placeholder(s.host))
		}
	}
	u.RawQuery, u.Fragment = "", ""
	return u.String()
}

func (n *needs) useAll(texts []string) (clean []string) {
	for _, text := range texts {
		if u := n.use(text); u != "" && !slices.Contains(clean, u) {
			clean = append(clean, u)
		}
	}
	return clean
}

func (n *needs) write(ctx context.Context, f *compose.File) {
	for _, s := range n.servers {
		f.Gap()
		name, literal, _ := rules.ParseHost(s.host)
		switch {
		case s.host == "localhost" || literal.IsLoopback():
			f.Block("host_port", f.Label(n.name), func() {
				f.Set("port", fmt.Sprint(s.port))
				f.Strings("methods", []string{"GET", "HEAD"})
			})
			continue
		case !name.IsValid():
			n.notes = append(n.notes, fmt.Sprintf("%s has no name, so downloads cannot be told from publishing: to allow both, add --allow %s",
				s.host, net.JoinHostPort(s.host, fmt.Sprint(s.port))))
			continue
		}
		f.Block("allow", f.Label(n.name), func() {
			f.Strings("domains", []string{s.host})
			f.Strings("resolves_to", privateAddresses(ctx, s.host))
			f.Ports([]outline.PortRange{{Low: s.port, High: s.port}})
			f.Strings("methods", []string{"GET", "HEAD"})
		})
		if s.private {
			label := f.Label(n.name + "-" + s.host)
			variable := strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(label)) + "_TOKEN"
			f.Gap()
			f.Block("secret", label, func() {
				f.Set("env", compose.Quote(variable))
				f.Set("placeholder", compose.Quote(n.placeholder(s.host)))
				f.Strings("domains", []string{s.host})
				f.Set("optional", "true")
			})
			n.notes = append(n.notes, fmt.Sprintf("its credential for %s is not copied: put the password or token in $%s when you start postern", s.host, variable))
		}
	}
}

// privateAddresses lists all of a name's addresses, if one is not public.
func privateAddresses(ctx context.Context, host string) (texts []string) {
	ctx, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	found, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // a run will say what it lacks
	own := new(address.Own)
	if !slices.ContainsFunc(found, func(a netip.Addr) bool { return !address.Classify(a.Unmap(), own.Contains(a.Unmap())).Public }) {
		return nil
	}
	for _, a := range found {
		texts = append(texts, a.Unmap().String())
	}
	return slices.Compact(slices.Sorted(slices.Values(texts)))
}

// writeSandbox leaves out what the presets have already.
func (n *needs) writeSandbox(f *compose.File, presets rules.Sandbox) {
	f.Gap()
	f.Block("filesystem", "", func() {
		if presets.Home == "" {
			f.Comment("The caches last in here, apart from those that your own builds trust.")
			f.Set("home", compose.Quote("~/.local/share/postern/home/default"))
		}
		f.Set("repository", "true")
		f.Strings("read", n.read)
		f.Strings("protect", slices.DeleteFunc(outline.RunUnasked(), func(path string) bool { return slices.Contains(presets.Protect, path) }))
	})
	if len(n.set) > 0 {
		f.Gap()
		f.Block("environment", "", func() {
			text := "{\n"
			for _, name := range slices.Sorted(maps.Keys(n.set)) {
				text += name + " = " + compose.Quote(n.set[name]) + "\n"
			}
			f.Set("set", text+"}")
		})
	}
	for _, path := range slices.Sorted(maps.Keys(n.files)) {
		f.Gap()
		f.Block("file", path, func() { f.Set("content", compose.Quote(n.files[path])) })
	}
}

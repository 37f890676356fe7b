package rules

import (
	"net/netip"
	"net/url"
	"strings"

	"postern/rules/internal/syntax"
)

// parentProxy is the upstream block.
type parentProxy struct {
	url    *url.URL
	except *prefixSet
	caFile string
}

// CAFile is the absolute path of further certificates that inspected servers may chain to, or empty.
func (p *Policy) CAFile() string { return p.parent.caFile }

// ParentProxy is the HTTP proxy through which TCP to the address must go, or nil.
func (p *Policy) ParentProxy(to netip.Addr) *url.URL {
	if p.parent.except.contains(to) {
		return nil
	}
	return p.parent.url
}

func (d *decoder) upstream(b block) {
	parent := &d.policy.parent
	d.attributes(b, attributes{
		"proxy":   func(v syntax.Value) { parent.url, _ = syntax.One(d.Reader, v, parseProxy) },
		"except":  func(v syntax.Value) { parent.except = newPrefixSet(syntax.Some(d.Reader, v, parsePrefix)) },
		"ca_file": func(v syntax.Value) { parent.caFile = d.relativePath(v) },
	})
	if except := b.Body.Attributes["except"]; except != nil && !b.has("proxy") {
		d.Report(except.NameRange, "there is no proxy to make an exception from", "add proxy, or remove except")
	}
}

func parseProxy(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" || u.Hostname() == "" || strings.Trim(u.Path, "/") != "" {
		return nil, syntax.Mistake{Cause: "this is not the URL of an HTTP proxy", Fix: `write one such as "http://proxy.corp.example:3128"`}
	}
	if u.Port() == "" {
		u.Host = strings.TrimSuffix(u.Host, ":") + ":80"
	}
	return u, nil
}

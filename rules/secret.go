package rules

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"postern/internal/lang/outline"
	"postern/rules/internal/syntax"
)

// Secret says where a secret comes from and where it may go. It does not hold the value.
type Secret struct {
	Name string
	// Env is the variable in which a command finds Placeholder. The value is the
	// supervisor's own variable of that name, unless File, an absolute path, is set.
	Env, File, Placeholder string
	// Headers is in canonical form.
	Headers []string
	// Query holds the query parameters that get the value too.
	Query []string
	// Optional says that the block does nothing if there is no value.
	Optional bool
	// Exclusive refuses the requests to its domains that carry a credential other than a placeholder.
	Exclusive bool

	domains nameSet
	written []outline.Pattern
	audience
	// policy knows the client of a flow.
	policy *Policy
}

// Concerns reports whether the flow's name is one of the secret's domains.
func (s *Secret) Concerns(f Flow) bool { return s.domains.contains(f.Name) }

// Serves reports whether the flow's requests get the value.
func (s *Secret) Serves(f Flow) bool { return s.policy.Gives(s, f) }

// Gives is Serves for the client that the policy is for.
func (p *Policy) Gives(s *Secret, f Flow) bool { return s.Concerns(f) && !s.excludes(p.who(f.Source)) }

// HasExclusive reports whether any secret is exclusive.
func (p *Policy) HasExclusive() bool { return len(p.exclusive) > 0 }

// IsExclusive reports whether one of those concerns the flow.
func (p *Policy) IsExclusive(f Flow) bool {
	return slices.ContainsFunc(p.exclusive, func(s *Secret) bool { return s.Concerns(f) })
}

// DecideCredential refuses what an exclusive secret does not accept of a request. Its type is internal, and no promise.
func (p *Policy) DecideCredential(f Flow, c outline.Credential) (refusal Decision, refused bool) {
	if slices.ContainsFunc(p.secrets, func(s *Secret) bool { return s.Name == c.Secret && s.Concerns(f) }) {
		return refusal, false
	}
	for _, s := range p.exclusive {
		if s.Concerns(f) && (c.Usual || slices.Contains(s.Headers, c.Header) || slices.Contains(s.Query, c.Query)) {
			place := "the header " + c.Header
			if c.Header == "" {
				place = "the query parameter " + c.Query
			}
			return Decision{Rule: "secret." + s.Name, Reason: ReasonForeignCredential, Cause: "it is in " + place}, true
		}
	}
	return refusal, false
}

// Domains lists where the value may go. Their type is internal, and no promise.
func (s *Secret) Domains() []outline.Pattern { return s.written }

// Secrets lists the secret blocks.
func (p *Policy) Secrets() []*Secret { return p.secrets }

// Without returns the policy as if it lacked some secret blocks. Its argument's type is internal, and no promise.
func (p *Policy) Without(secrets outline.Names) *Policy {
	if len(secrets) == 0 {
		return p
	}
	q := *p
	q.secrets = slices.DeleteFunc(slices.Clone(p.secrets), func(s *Secret) bool { return slices.Contains(secrets, s.Name) })
	q.noteInspection()
	return &q
}

func (d *decoder) secret(b block) {
	plainName := regexp.MustCompile(`[^\w.-]`).ReplaceAllString(b.label, "-")
	s := &Secret{Name: b.label, Placeholder: "postern-" + plainName + "-placeholder", Headers: []string{"Authorization", "X-Api-Key"}, policy: d.policy}
	d.attributes(b, d.audience(&s.audience, attributes{
		"env": func(v syntax.Value) {
			s.Env, _ = syntax.One(d.Reader, v, matching(`[A-Za-z_]\w*`, "is not the name of a variable", `write one such as "API_TOKEN", and never the value`))
			if s.Env != "" {
				d.unique("secret in $"+s.Env, v.Range, "give each its own variable")
			}
		},
		"file": func(v syntax.Value) {
			s.File = v.Text
			if !strings.HasPrefix(v.Text, "~/") {
				s.File = d.relativePath(v)
			}
		},
		"placeholder": func(v syntax.Value) {
			s.Placeholder, _ = syntax.One(d.Reader, v, matching(`[\w.-]{12,200}`, "cannot be a placeholder", "use 12 to 200 letters, digits, dots, hyphens and underscores"))
		},
		"domains": func(v syntax.Value) {
			s.written = syntax.Some(d.Reader, v, parsePattern)
			s.domains = newNameSet(s.written)
		},
		"headers": func(v syntax.Value) { s.Headers = syntax.Some(d.Reader, v, parseHeader) },
		"query": func(v syntax.Value) {
			s.Query = syntax.Some(d.Reader, v, matching(`[\w.~-]+`, "is not the name of a query parameter", `write a name alone, such as "key"`))
		},
		"optional":  func(v syntax.Value) { s.Optional = d.Bool(v) },
		"exclusive": func(v syntax.Value) { s.Exclusive = d.Bool(v) },
	}))
	written := b.Body.Attributes
	switch {
	case written["env"] == nil && written["file"] == nil:
		d.Report(b.DefRange(), "this secret has no env", `name the variable that holds it, as in env = "API_TOKEN"`)
	case written["domains"] == nil:
		d.Report(b.DefRange(), "this secret has no domains", "name the servers that may be given it")
	case s.domains[outline.Pattern{Below: true}]:
		d.Report(written["domains"].NameRange, "this would give the secret to any server", "name the servers that may be given it")
	case s.Placeholder != "" && slices.ContainsFunc(d.policy.secrets, func(other *Secret) bool {
		return other.Placeholder != "" && (strings.Contains(other.Placeholder, s.Placeholder) || strings.Contains(s.Placeholder, other.Placeholder))
	}):
		d.Report(b.DefRange(), "this secret's placeholder cannot be told from another's", "rename it, or set placeholder")
	}
	d.policy.secrets = append(d.policy.secrets, s)
}

// matching does not quote what it refuses, which may be a secret in the wrong place.
func matching(pattern, cause, fix string) func(string) (string, error) {
	return func(text string) (string, error) {
		if !regexp.MustCompile("^" + pattern + "$").MatchString(text) {
			return "", syntax.Mistake{Cause: "this " + cause, Fix: fix}
		}
		return text, nil
	}
}

func parseHeader(text string) (string, error) {
	name := http.CanonicalHeaderKey(text)
	if !httpguts.ValidHeaderFieldName(name) || slices.Contains([]string{"Host", "Content-Length", "Transfer-Encoding", "Connection"}, name) {
		return "", syntax.Wrong(text, "is not a header that can be set", `write a name alone, such as "Authorization"`)
	}
	return name, nil
}

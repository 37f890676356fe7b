package learn

import (
	"net/http"
	"strings"

	"postern/internal/lang/urlpath"
	"postern/rules"
)

// maxWholePath is the longest path that the audit log does not cut short.
const maxWholePath = 512

// wantRequest proposes a refused request, if a rule can name it and nothing more.
func (l *Learner) wantRequest(a attempt) {
	if len(l.limited) < maxAttempts {
		l.limited[a.name.String()] = true
	}
	normal, err := urlpath.Normalize(a.path)
	switch {
	case !a.name.IsValid() || a.protocol != rules.TCP || a.method == "" || a.method == http.MethodConnect || strings.Trim(a.method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != "":
		l.refuse(a.target(), "no rule can name this request")
	case strings.Contains(a.path, "*"):
		l.refuse(a.target(), "in a rule, the * of its path would be a wildcard")
	case err != nil || len(normal) > maxWholePath || len(a.path) > maxWholePath || strings.ContainsAny(a.path, `\?#`):
		l.refuse(a.target(), "the log may not hold its exact path")
	default:
		a.path = normal
		l.want(a, false)
	}
}

func limitedDomains(base *rules.Policy) map[string]bool {
	limited := map[string]bool{}
	for _, r := range base.Outline().Rules {
		for _, domain := range r.Domains {
			if r.Verdict == rules.Allow.String() && r.Requests != nil {
				limited[domain.String()] = true
			}
		}
	}
	return limited
}

func (l *Learner) isLimited(name rules.Name) bool {
	found := l.limited[name.String()] || l.limited["*"]
	for _, parent, more := strings.Cut(name.String(), "."); more && !found; _, parent, more = strings.Cut(parent, ".") {
		found = l.limited["*."+parent]
	}
	return found && name.IsValid()
}

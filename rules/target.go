package rules

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"postern/internal/lang/outline"
	"postern/internal/lang/urlpath"
	"postern/rules/internal/syntax"
)

// ParseTarget reads a target as tests and the command line write it. A lookup is a flow
// with no protocol, and a URL with no method is a GET.
func ParseTarget(text string) (f Flow, err error) {
	wrong := func(cause string) (Flow, error) {
		return f, syntax.Wrong(text, cause, `write host:port, udp://host:port, icmp://address, dns://name, a URL or "POST https://host/path"`)
	}
	words := strings.Fields(text)
	if len(words) == 0 || len(words) > 2 || len(words) == 2 && !strings.HasPrefix(strings.ToLower(words[1]), "http") {
		return wrong("is not a target")
	}
	scheme, rest, found := strings.Cut(words[len(words)-1], "://")
	if !found {
		scheme, rest = "tcp", scheme
	}
	known, ok := map[string]struct {
		protocol Protocol
		port     string
		web      bool
	}{
		"tcp": {TCP, "", false}, "udp": {UDP, "", false}, "icmp": {ICMP, "", false}, "dns": {},
		"http": {TCP, "80", true}, "https": {TCP, "443", true}, "ws": {TCP, "80", true}, "wss": {TCP, "443", true}, "ssh": {TCP, "22", false},
	}[strings.ToLower(scheme)]
	if !ok {
		return wrong("has an unknown scheme")
	}
	f.Protocol = known.protocol
	if f.Protocol == 0 {
		f.Name, err = ParseName(rest)
		return f, err
	}
	if f.Protocol == ICMP {
		f.Name, f.Address, err = ParseHost(rest)
		return f, err
	}
	u, err := url.Parse("//" + rest)
	if err != nil || known.port == "" && u.Path != "" {
		return wrong("is not a target")
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), known.port), 10, 16)
	if err != nil || port == 0 {
		return wrong("needs a port from 1 to 65535")
	}
	f.Port = uint16(port)
	f.Name, f.Address, err = ParseHost(u.Hostname())
	if err != nil || !known.web {
		return f, err
	}
	f.Method = http.MethodGet
	if len(words) == 2 {
		if f.Method, err = parseMethod(words[0]); err != nil {
			return wrong("does not begin with a method")
		}
	}
	if f.Path, err = urlpath.Normalize(cmp.Or(u.RawPath, u.EscapedPath())); err != nil {
		return f, syntax.Wrong(text, "has a path that "+err.Error(), "write a plain path; no rule can allow this one where requests are judged")
	}
	f.Push = urlpath.AsksToPush(u.RawQuery)
	ref, deletes := strings.CutPrefix(u.Fragment, ":")
	switch {
	case u.Fragment == "" || f.Method != http.MethodPost:
	case !strings.HasSuffix(f.Path, "/git-receive-pack"):
		f.Action = outline.Invoke + outline.Action(u.Fragment)
	default:
		if !strings.HasPrefix(ref, "refs/") {
			ref = "refs/heads/" + ref
		}
		f.Action = outline.Update + outline.Action(ref)
		if deletes {
			f.Action = outline.Delete + outline.Action(ref)
		}
	}
	return f, nil
}

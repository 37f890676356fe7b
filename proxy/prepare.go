package proxy

import (
	"cmp"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// prepare makes the changes that the manual lists, and points the request at its server.
func (r *request) prepare() {
	path := r.rawPath
	if judged := r.plan.Flow.Path; judged != "" {
		path = judged
		dropAlike(r.Header, pathOverrides...)
	}
	prepareHeaders(r.Header, r.mask != nil || r.mayList())

	// The URL's host only chooses among idle connections: where a new one goes is the plan's to say.
	host, scheme := cmp.Or(r.verified, r.plan.Name.String()), "http"
	if host == "" {
		host = r.plan.Address.String()
	}
	if r.verified != "" {
		scheme = "https"
	}
	if r.conn.offeredHTTP2 && r.Header["Upgrade"] != nil { // which needs a connection of HTTP/1.1
		host = "upgrade." + host
	}
	r.URL = &url.URL{
		Scheme: scheme, Host: net.JoinHostPort(host, strconv.Itoa(int(r.plan.Port))),
		// HTTP/2 can carry a space, which would end the target in HTTP/1.1.
		Opaque: strings.ReplaceAll(path, " ", "%20"), RawQuery: strings.ReplaceAll(r.URL.RawQuery, " ", "%20"), ForceQuery: r.URL.ForceQuery,
	}
	if strings.HasPrefix(path, "//") { // net/url would take that for a host
		r.URL.Opaque, r.URL.RawPath = "", escapeStrays(path)
		r.URL.Path, _ = url.PathUnescape(path) // its escapes are whole
	}
}

// escapeStrays escapes only the bytes for which net/url would spell a whole path anew.
func escapeStrays(path string) string {
	var escaped strings.Builder
	for i := range len(path) {
		if one := path[i : i+1]; strings.ContainsAny(one, "/%!$&'()*+,;=:@[]") {
			escaped.WriteString(one)
		} else {
			escaped.WriteString(url.PathEscape(one))
		}
	}
	return escaped.String()
}

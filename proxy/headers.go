package proxy

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Some servers let a header take the place of the method, or of the path.
var (
	methodOverrides = []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}
	pathOverrides   = []string{"X-Original-Url", "X-Rewrite-Url"}
)

// carriesRequests finds, among upgrades, one to a protocol that would carry further requests unread.
var carriesRequests = regexp.MustCompile(`(?i)(^|[ \t,])(h2|http|tls)`)

// alike lists the headers that a server could take for one of these. CGI gives X_Foo and X.Foo the name of X-Foo.
func alike(header http.Header, names ...string) (found []string) {
	hyphen := func(c rune) rune {
		if strings.ContainsRune("!#$%&'*+.^_`|~", c) {
			return '-'
		}
		return c
	}
	for sent := range header {
		if slices.ContainsFunc(names, func(name string) bool {
			return len(name) == len(sent) && strings.EqualFold(name, strings.Map(hyphen, sent))
		}) {
			found = append(found, sent)
		}
	}
	slices.Sort(found)
	return found
}

func dropAlike(header http.Header, names ...string) {
	for _, name := range alike(header, names...) {
		delete(header, name)
	}
}

// prepareHeaders readies a request's headers for the next connection. If masked, the server is asked to leave its reply readable.
func prepareHeaders(header http.Header, masked bool) {
	upgrade, trailers := header["Upgrade"], httpguts.HeaderValuesContainsToken(header["Te"], "trailers")
	dropHopHeaders(header, "Te", "Proxy-Authenticate", "Proxy-Authorization")
	if upgrade != nil && !slices.ContainsFunc(upgrade, carriesRequests.MatchString) {
		header["Connection"], header["Upgrade"] = []string{"Upgrade"}, upgrade
	}
	if trailers { // gRPC needs it
		header["Te"] = []string{"trailers"}
	}
	if header["User-Agent"] == nil {
		header["User-Agent"] = []string{""} // or net/http would add its own
	}
	if !masked {
		return
	}
	dropAlike(header, "Sec-Websocket-Extensions")
	header.Set("Accept-Encoding", "identity")
	for _, name := range alike(header, "Accept-Encoding", "Grpc-Accept-Encoding", "Connect-Accept-Encoding") {
		header[name] = []string{"identity"}
	}
}

// dropHopHeaders removes the headers that are about one connection, and those named in their canonical form.
func dropHopHeaders(header http.Header, more ...string) {
	for _, named := range header["Connection"] {
		for name := range strings.SplitSeq(named, ",") {
			if name := strings.TrimSpace(name); !strings.EqualFold(name, "Content-Length") { // that says where the message ends
				header.Del(name)
			}
		}
	}
	for _, names := range [][]string{{"Connection", "Keep-Alive", "Proxy-Connection", "Upgrade"}, more} {
		for _, name := range names {
			delete(header, name)
		}
	}
}

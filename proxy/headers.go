package proxy

import (
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Some servers let a header take the place of the method, or of the path.
var (
	methodOverrides = []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}
	pathOverrides   = []string{"X-Original-Url", "X-Rewrite-Url"}
)

// prepareHeaders readies a request's headers for the next connection. If masked, the server is asked to leave its reply readable.
func prepareHeaders(header http.Header, masked bool) {
	upgrade, trailers := header["Upgrade"], httpguts.HeaderValuesContainsToken(header["Te"], "trailers")
	dropHopHeaders(header, "Te", "Proxy-Authenticate", "Proxy-Authorization")
	if strings.EqualFold(strings.Join(upgrade, ","), "websocket") { // one to HTTP/2 would carry names that nobody reads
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
	header.Set("Accept-Encoding", "identity")
	header.Del("Sec-Websocket-Extensions")
	for _, name := range []string{"Grpc-Accept-Encoding", "Connect-Accept-Encoding"} {
		if header[name] != nil {
			header.Set(name, "identity")
		}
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

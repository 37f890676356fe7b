package console

import (
	"crypto/subtle"
	"net/http"
	"net/url"
	"strings"
)

// contentPolicy also has the browser refuse every way of turning a string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// guard lets anyone on loopback have the page's files, which tell nothing, and only the page use the API.
// The token is no cookie, because a browser would give that to every other port of the loopback.
func guard(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Content-Security-Policy": contentPolicy, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store", "Referrer-Policy": "same-origin",
			"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin",
		} {
			w.Header().Set(name, value)
		}
		origin, site, api := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site"), strings.HasPrefix(r.URL.Path, "/api/")
		switch {
		// A rebound name is still in Host. The port may be any, for the sake of ssh -L.
		case !isLoopback((&url.URL{Host: r.Host}).Hostname()):
			http.Error(w, "the console answers only as localhost or a loopback address", http.StatusMisdirectedRequest)
		case origin != "" && origin != "http://"+r.Host, api && site != "" && site != "same-origin":
			http.Error(w, "the console answers no other site", http.StatusForbidden)
		case api && subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) != 1:
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "the token is missing or wrong: open the link that postern console printed", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

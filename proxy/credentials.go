package proxy

import (
	"encoding/base64"
	"net/url"
	"slices"
	"strings"

	"postern/internal/inspect"
	"postern/internal/lang/outline"
	"postern/rules"
)

// maxAside is the longest scheme, or user name, that may stand beside a placeholder. A key is longer.
const maxAside = 19

// credentials lists what the request has in each place where a server, or an exclusive secret's, takes one.
func (r *request) credentials(policy *rules.Policy) (found []outline.Credential) {
	if !policy.HasExclusive() {
		return nil
	}
	add := func(c outline.Credential, value string) {
		value = strings.TrimSpace(value)
		if value != "" {
			c.Secret = whose(value, policy.Secrets())
			found = append(found, c)
		}
	}
	usual, usualQuery := append(slices.Clip(inspect.CredentialHeaders), "Cookie"), []string{"access_token"}
	headers, query := slices.Clone(usual), slices.Clone(usualQuery)
	for _, s := range policy.Secrets() {
		headers, query = append(headers, s.Headers...), append(query, s.Query...)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(headers))) {
		for _, value := range r.valuesLike(name) {
			if name != "Proxy-Authorization" { // which goes no further
				add(outline.Credential{Header: name, Usual: slices.Contains(usual, name)}, value)
			}
		}
	}
	// A browser's WebSocket can set no other header, so APIs take a key in this one.
	for _, value := range r.valuesLike("Sec-Websocket-Protocol") {
		if strings.Contains(strings.ToLower(value), "api-key") {
			add(outline.Credential{Header: "Sec-Websocket-Protocol", Usual: true}, value)
		}
	}
	for pair := range strings.FieldsFuncSeq(r.URL.RawQuery, func(c rune) bool { return c == '&' || c == ';' }) {
		sent, value, _ := strings.Cut(pair, "=")
		sent, _ = url.QueryUnescape(sent)
		sent, _, _ = strings.Cut(strings.Trim(sent, "$ "), "[") // $key and key[] are key to some servers
		for _, name := range query {
			if strings.EqualFold(name, sent) {
				add(outline.Credential{Query: name, Usual: slices.Contains(usualQuery, name)}, value)
			}
		}
	}
	return found
}

// whose names the secret whose placeholder a value is: alone, after a scheme, or as one half of Basic.
func whose(value string, secrets []*rules.Secret) string {
	if scheme, rest, two := strings.Cut(value, " "); two && len(scheme) <= maxAside {
		value = strings.TrimSpace(rest)
		if decoded, err := base64.StdEncoding.DecodeString(value); err == nil && strings.EqualFold(scheme, "Basic") {
			user, password, _ := strings.Cut(string(decoded), ":")
			for _, s := range secrets {
				if user == s.Placeholder && len(password) <= maxAside || password == s.Placeholder && len(user) <= maxAside {
					return s.Name
				}
			}
		}
	}
	for _, s := range secrets {
		if value == s.Placeholder {
			return s.Name
		}
	}
	return ""
}

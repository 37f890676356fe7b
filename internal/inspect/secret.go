package inspect

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"postern/internal/lang/outline"
	"postern/internal/lang/signature"
	"postern/rules"
)

const (
	maxSecret = 16 << 10
	// minSecret keeps masking from mangling ordinary text.
	minSecret = 6
)

type secret struct {
	*rules.Secret
	// path is File with the home filled in.
	path, value string
	echoes      *echoes
}

// Unset names a policy's optional secrets that have no value here.
func Unset(policy *rules.Policy) (names outline.Names) {
	for _, declared := range policy.Secrets() {
		if !declared.Optional {
			continue
		}
		if s, err := readSecret(declared); errors.Is(err, fs.ErrNotExist) || s.path == "" && s.value == "" {
			names = append(names, s.Name)
		}
	}
	return names
}

func readSecret(declared *rules.Secret) (secret, error) {
	s := secret{Secret: declared, path: declared.File, value: os.Getenv(declared.Env)}
	if rest, found := strings.CutPrefix(s.path, "~/"); found {
		s.path = os.Getenv("HOME") + "/" + rest
	}
	origin := "$" + s.Env
	if s.path != "" {
		text, err := readFile(s.path, maxSecret)
		if err != nil {
			return s, err
		}
		origin, s.value = s.path, string(text)
	}
	s.value = strings.TrimSpace(s.value)
	switch {
	case s.value == "" && s.path == "":
		return s, errors.New(origin + " is not set: export it for postern, or name a file in the block")
	case len(s.value) < minSecret || len(s.value) > maxSecret:
		return s, fmt.Errorf("%s must hold from %d to %d characters", origin, minSecret, maxSecret)
	case !httpguts.ValidHeaderFieldValue(s.value):
		return s, errors.New(origin + " holds a line break or a control character, which no header can: leave only the value there")
	case strings.Contains(s.Placeholder, s.value):
		return s, errors.New(origin + " holds the placeholder, or a part of it: give postern the real value")
	}
	s.echoes = echoesOf(s.value)
	return s, nil
}

// Literals gives the signature of each secret's value.
func (in *Inspector) Literals() (list []signature.Signature) {
	for _, s := range in.secrets {
		list = append(list, signature.Literal("secret."+s.Name, s.value))
	}
	return list
}

// Placeholders gives what a command finds in each secret's variable.
func (in *Inspector) Placeholders() map[string]string {
	variables := map[string]string{}
	for _, s := range in.secrets {
		if s.Env != "" {
			variables[s.Env] = s.Placeholder
		}
	}
	return variables
}

// Files lists where the values were read from.
func (in *Inspector) Files() (paths []string) {
	for _, s := range in.secrets {
		if s.path != "" {
			paths = append(paths, s.path)
		}
	}
	return paths
}

// Withhold puts placeholders for the values in a command's arguments or variables.
// The user's own shell may have expanded one there.
func (in *Inspector) Withhold(texts []string) []string {
	texts = slices.Clone(texts)
	for i := range texts {
		for _, s := range in.secrets {
			texts[i] = strings.ReplaceAll(texts[i], s.value, s.Placeholder)
		}
	}
	return texts
}

// Fill puts values for the placeholders in a request's headers and query, and names the
// secrets that it used. The request must go to f.Name alone, over verified TLS.
func (in *Inspector) Fill(r *http.Request, policy *rules.Policy, f rules.Flow) (used []string) {
	for _, s := range in.secrets {
		if !policy.Gives(s.Secret, f) {
			continue
		}
		put := func(text *string, filled string) {
			if filled != *text && !slices.Contains(used, s.Name) {
				used = append(used, s.Name)
			}
			*text = filled
		}
		for _, name := range s.Headers {
			for i, before := range r.Header[name] {
				put(&r.Header[name][i], s.fill(before))
			}
		}
		if s.Query != nil {
			put(&r.URL.RawQuery, s.fillQuery(r.URL.RawQuery))
		}
	}
	return used
}

// fillQuery leaves the rest of the query as it is spelled. Only a whole value is replaced, so that
// no server which also splits at semicolons finds the secret in another parameter.
func (s secret) fillQuery(query string) string {
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		if name, value, _ := strings.Cut(pair, "="); value == s.Placeholder && slices.Contains(s.Query, name) {
			pairs[i] = name + "=" + url.QueryEscape(s.value)
		}
	}
	return strings.Join(pairs, "&")
}

func (s secret) fill(text string) string {
	scheme, encoded, _ := strings.Cut(text, " ")
	credentials, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	if err == nil && strings.EqualFold(scheme, "Basic") && strings.Contains(string(credentials), s.Placeholder) {
		return scheme + " " + base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(string(credentials), s.Placeholder, s.value)))
	}
	return strings.ReplaceAll(text, s.Placeholder, s.value)
}

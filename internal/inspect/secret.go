package inspect

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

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

// Fill puts values for the placeholders in a request's headers, and names the secrets
// that it used. The request must go to f.Name alone, over verified TLS.
func (in *Inspector) Fill(header http.Header, f rules.Flow) (used []string) {
	for _, s := range in.secrets {
		if !s.Serves(f) {
			continue
		}
		for _, name := range s.Headers {
			for i, before := range header[name] {
				header[name][i] = s.fill(before)
				if header[name][i] != before && !slices.Contains(used, s.Name) {
					used = append(used, s.Name)
				}
			}
		}
	}
	return used
}

func (s secret) fill(text string) string {
	scheme, encoded, _ := strings.Cut(text, " ")
	credentials, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	if err == nil && strings.EqualFold(scheme, "Basic") && strings.Contains(string(credentials), s.Placeholder) {
		return scheme + " " + base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(string(credentials), s.Placeholder, s.value)))
	}
	return strings.ReplaceAll(text, s.Placeholder, s.value)
}

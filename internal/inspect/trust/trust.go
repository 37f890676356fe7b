// Package trust adds a certificate to those that a sandbox's programs trust. It
// must never copy anything but certificates out of the host's files.
package trust

import (
	"bytes"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"postern/internal/plain"
)

const (
	// Folder is where a sandbox has the files.
	Folder = "/etc/postern-trust"

	authorityFile = Folder + "/ca.pem"
	systemFile    = Folder + "/system.pem"
	bundleFile    = Folder + "/bundle.pem"
	nodeFile      = Folder + "/node.pem"
	nodeVariable  = "NODE_EXTRA_CA_CERTS"
	// chromiumFile sorts first, so that a site's own list of authorities takes its place.
	chromiumFile = "/etc/chromium/policies/managed/0-postern.json"
	maxStore     = 8 << 20
	// spare is room for one more certificate. Each run waits for these files, so their buffers are made once.
	spare = 4 << 10
)

// Additions is what a sandbox needs to trust one more authority.
type Additions struct {
	// Files holds the content of new files, by path.
	Files map[string][]byte
	// Covers maps the real path of a host's file to the new file that is seen in its place.
	Covers map[string]string
	// Env is the command's whole environment.
	Env []string
	// Notices says what could not be read.
	Notices []string
}

// Add takes an authority's certificate in PEM, and the environment that the command would have had.
func Add(certificate []byte, env []string) Additions {
	a := Additions{Files: map[string][]byte{authorityFile: certificate}, Covers: map[string]string{}}
	variables := map[string]string{}
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		variables[name] = value
	}

	system := realPaths("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
		"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/cert.pem")
	a.Files[systemFile] = append(a.certificatesIn(system...), certificate...)
	for _, path := range system {
		a.Covers[path] = systemFile
	}

	// A client reads several of these and obeys the first, so each must lead to all that any of them named.
	names := []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO",
		"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS", "NIX_SSL_CERT_FILE", "DENO_CERT"}
	if variables["GIT_SSL_CAINFO"] != "" { // setting it unasked would override git's own http.sslCAInfo
		names = append(names, "GIT_SSL_CAINFO")
	}
	var named []string
	for _, name := range names {
		named = append(named, variables[name])
	}
	bundle := systemFile
	named = slices.DeleteFunc(realPaths(named...), func(path string) bool { return slices.Contains(system, path) })
	if len(named) > 0 {
		bundle, a.Files[bundleFile] = bundleFile, append(a.certificatesIn(named...), a.Files[systemFile]...)
	}
	for _, name := range names {
		variables[name] = bundle
	}

	// Node adds this file to roots of its own, and a whole bundle would slow its every start.
	a.Files[nodeFile] = append(a.certificatesIn(realPaths(variables[nodeVariable])...), certificate...)
	variables[nodeVariable] = nodeFile

	// Chromium reads no bundle, but takes further roots from its policies.
	authority, _ := pem.Decode(certificate)
	a.Files[chromiumFile] = fmt.Appendf(nil, `{"CACertificates": [%q]}`, base64.StdEncoding.EncodeToString(authority.Bytes))

	a.addToJava(authority.Bytes, variables)
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		a.Env = append(a.Env, name+"="+variables[name])
	}
	return a
}

// realPaths lists, once each, the files that the paths lead to.
func realPaths(paths ...string) (found []string) {
	for _, path := range paths {
		if path == "" {
			continue
		}
		path, _ = filepath.Abs(path) // without a working directory there is no sandbox
		if actual, err := filepath.EvalSymlinks(path); err == nil && !slices.Contains(found, actual) {
			found = append(found, actual)
		}
	}
	return found
}

// certificatesIn leaves out the private keys that some keep in the same file.
func (a *Additions) certificatesIn(paths ...string) []byte {
	var bundle bytes.Buffer
	for _, path := range paths {
		text, err := readStore(path, plain.Reader)
		if err != nil {
			a.Notices = append(a.Notices, fmt.Sprintf("the command will not trust the certificates in %s: %v", path, err))
		}
		bundle.Grow(len(text) + spare)
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			if strings.HasSuffix(block.Type, "CERTIFICATE") {
				_ = pem.Encode(&bundle, block) // what was decoded can be encoded
			}
		}
	}
	return bundle.Bytes()
}

// readStore does not wait on a pipe, which an earlier command may have left in a file's place.
func readStore(path string, decode func(io.Reader) io.Reader) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxStore {
		return nil, fmt.Errorf("it is not a file of at most %d MiB", maxStore>>20)
	}
	content := bytes.NewBuffer(make([]byte, 0, info.Size()+spare))
	_, err = content.ReadFrom(io.LimitReader(decode(file), maxStore))
	return content.Bytes(), err
}

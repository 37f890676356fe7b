// Package inspect holds what postern needs to work inside TLS: a certificate
// authority, the values of secrets, and the signatures. It must never let a value
// into an error, or into a request for any but that secret's domains.
package inspect

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"postern/internal/lang/signature"
	"postern/internal/plain"
	"postern/rules"
)

const maxCAFile = 8 << 20

// Inspector is what was read and made for one policy. It is safe for concurrent use.
type Inspector struct {
	// Authority is nil until some policy inspects.
	Authority *Authority
	// CAFile is the path of upstream.ca_file, or empty.
	CAFile string
	// Roots is what servers must chain to. It and Signatures are made when first needed, which keeps start-up short.
	Roots      func() *x509.CertPool
	Signatures func() signature.Set

	secrets []secret
	// lookBack is how much of a body must be seen again with the next piece, to find a secret that spans both.
	lookBack int
}

// Prepare reads a policy's secrets and certificates. It calls authority if the policy inspects.
func Prepare(policy *rules.Policy, authority func() (*Authority, error)) (in *Inspector, err error) {
	in = &Inspector{CAFile: policy.CAFile(), lookBack: 1 << 10}
	for _, declared := range policy.Secrets() {
		s, err := readSecret(declared)
		if err != nil {
			return nil, fmt.Errorf("secret %q: %w", declared.Name, err)
		}
		in.secrets, in.lookBack = append(in.secrets, s), max(in.lookBack, 4*len(s.value))
	}
	slices.SortFunc(in.secrets, func(a, b secret) int { return cmp.Compare(len(b.value), len(a.value)) })
	private, err := readCertificates(policy.CAFile())
	if err != nil {
		return nil, fmt.Errorf("upstream.ca_file: %w", err)
	}
	in.Roots = sync.OnceValue(func() *x509.CertPool {
		pool, err := x509.SystemCertPool()
		if err != nil {
			pool = x509.NewCertPool()
		}
		pool.AppendCertsFromPEM(private)
		return pool
	})
	in.Signatures = sync.OnceValue(func() signature.Set {
		return signature.NewSet(slices.Concat(in.Literals(), policy.Tooling().Signatures)...).Secrets()
	})
	if policy.Inspects() {
		in.Authority, err = authority()
	}
	return in, err
}

func readCertificates(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	text, err := readFile(path, maxCAFile)
	if err == nil && !x509.NewCertPool().AppendCertsFromPEM(text) {
		err = fmt.Errorf("%s holds no certificate: save it as PEM, which begins with -----BEGIN CERTIFICATE-----", path)
	}
	return text, err
}

func readFile(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(plain.Reader(file), int64(limit)+1))
	if len(text) > limit {
		return nil, fmt.Errorf("%s is larger than %d KiB: name another file", path, limit>>10)
	}
	return text, err
}

package inspect

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"postern/rules"
)

const (
	authorityLife = 10 * 365 * 24 * time.Hour
	leafLife      = 30 * 24 * time.Hour
	// clockSkew is how far behind a client's clock may be. Machines in a sealed lab drift.
	clockSkew    = 24 * time.Hour
	cachedLeaves = 4096
)

// Authority signs the certificates that inspected clients see. It is safe for concurrent use.
type Authority struct {
	certificate *x509.Certificate
	key         crypto.Signer
	leafKey     *ecdsa.PrivateKey
	leaves      *lru.Cache[rules.Name, *tls.Certificate]
}

// NewAuthority makes one that nobody trusts yet.
func NewAuthority() (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"postern"}, CommonName: "postern inspection " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-clockSkew), NotAfter: time.Now().Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		KeyUsage: x509.KeyUsageCertSign, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return authorityOf(der, key)
}

// ParseAuthority reads what Marshal wrote.
func ParseAuthority(text []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return nil, err
	}
	key, _ := pair.PrivateKey.(crypto.Signer)
	return authorityOf(pair.Certificate[0], key)
}

func authorityOf(der []byte, key crypto.Signer) (a *Authority, err error) {
	a = &Authority{key: key}
	if a.certificate, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	switch {
	case !a.certificate.IsCA:
		return nil, errors.New("the certificate is not a CA's")
	case time.Now().After(a.certificate.NotAfter):
		return nil, fmt.Errorf("the certificate expired on %s", a.certificate.NotAfter.Format(time.DateOnly))
	}
	a.leaves, _ = lru.New[rules.Name, *tls.Certificate](cachedLeaves) // fails only for a size below 1
	a.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return a, err
}

// Certificate is what clients must trust, in PEM.
func (a *Authority) Certificate() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw})
}

// Marshal gives the certificate and the private key, in PEM.
func (a *Authority) Marshal() ([]byte, error) {
	key, err := x509.MarshalPKCS8PrivateKey(a.key)
	return append(a.Certificate(), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), err
}

// Leaf is a certificate for the one name, so that no client takes a connection to be good for another.
func (a *Authority) Leaf(name rules.Name) (*tls.Certificate, error) {
	if leaf, found := a.leaves.Get(name); found && time.Until(leaf.Leaf.NotAfter) > leafLife/2 {
		return leaf, nil
	}
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"postern"}}, DNSNames: []string{name.String()},
		NotBefore: time.Now().Add(-clockSkew), NotAfter: time.Now().Add(leafLife),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, a.leafKey.Public(), a.key)
	if err != nil {
		return nil, err
	}
	leaf := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey, Leaf: template}
	a.leaves.Add(name, leaf)
	return leaf, nil
}

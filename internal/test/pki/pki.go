// Package pki makes certificates for tests. Only tests may import it.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"time"
)

// SelfSigned returns, in PEM, a certificate and then its key. It is its own CA, and good for a server or a client at those names and addresses.
func SelfSigned(hosts ...string) string {
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "lab"}, NotAfter: time.Now().Add(time.Hour),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		panic(err)
	}
	encode := func(kind string) func([]byte, error) string {
		return func(der []byte, err error) string {
			if err != nil {
				panic(err)
			}
			return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
		}
	}
	return encode("CERTIFICATE")(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)) + encode("PRIVATE KEY")(x509.MarshalPKCS8PrivateKey(key))
}

// Certificate leaves the key out.
func Certificate(pair string) string {
	block, _ := pem.Decode([]byte(pair))
	return string(pem.EncodeToMemory(block))
}

package trust

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"
)

const (
	// javaPassword is the one that every Java ships its trust store with.
	javaPassword = "changeit"
	jksMagic     = "\xfe\xed\xfe\xed"
)

// addToJava covers the trust stores themselves. The variable that could name
// another makes every Java program announce it on standard error.
func (a *Additions) addToJava(authority []byte, variables map[string]string) {
	for i, path := range javaStores(variables) {
		store, err := extendStore(path, authority)
		if err != nil {
			a.Notices = append(a.Notices, fmt.Sprintf("a Java that uses %s will not trust inspected servers: %v: have it import %s", path, err, authorityFile))
			continue
		}
		file := fmt.Sprintf("%s/java-%d.jks", Folder, i+1)
		a.Files[file], a.Covers[path] = store, file
	}
}

func javaStores(variables map[string]string) []string {
	homes, _ := filepath.Glob("/usr/lib/jvm/*")
	homes = append(homes, variables["JAVA_HOME"])
	for _, folder := range filepath.SplitList(variables["PATH"]) {
		for _, java := range realPaths(filepath.Join(folder, "java")) {
			homes = append(homes, filepath.Dir(filepath.Dir(java)))
		}
	}
	stores := []string{"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"}
	for _, home := range realPaths(homes...) {
		stores = append(stores, home+"/lib/security/cacerts", home+"/lib/security/jssecacerts", home+"/jre/lib/security/cacerts")
	}
	return realPaths(stores...)
}

// extendStore writes JKS, which every Java reads whatever its own store's format was.
func extendStore(path string, authority []byte) ([]byte, error) {
	content, err := readStore(path, func(file io.Reader) io.Reader { return file })
	if err != nil {
		return nil, err
	}
	certificates, err := trustedIn(content)
	if err != nil {
		return nil, err
	}
	store := keystore.New()
	for i, der := range append(certificates, authority) {
		entry := keystore.TrustedCertificateEntry{CreationTime: time.Now(), Certificate: keystore.Certificate{Type: "X.509", Content: der}}
		if err := store.SetTrustedCertificateEntry(fmt.Sprint("root-", i), entry); err != nil {
			return nil, err
		}
	}
	var extended bytes.Buffer
	extended.Grow(len(content) + spare)
	err = store.Store(&extended, []byte(javaPassword))
	return extended.Bytes(), err
}

// trustedIn reads JKS, or PKCS #12, which Java has shipped with no password since version 18.
func trustedIn(content []byte) (certificates [][]byte, err error) {
	if !bytes.HasPrefix(content, []byte(jksMagic)) {
		parsed, err := pkcs12.DecodeTrustStore(content, "")
		if err != nil {
			parsed, err = pkcs12.DecodeTrustStore(content, javaPassword)
		}
		for _, certificate := range parsed {
			certificates = append(certificates, certificate.Raw)
		}
		return certificates, err
	}
	store := keystore.New()
	err = store.Load(bytes.NewReader(content), []byte(javaPassword))
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			certificates = append(certificates, entry.Certificate.Content)
		}
	}
	return certificates, err
}

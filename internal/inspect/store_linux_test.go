package inspect

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestRacingProcessesKeepOneAuthority(t *testing.T) {
	folder := t.TempDir() + "/state"
	var certificates [8][]byte
	var racers sync.WaitGroup
	for i := range certificates {
		racers.Go(func() {
			if a, err := OpenAuthority(folder); err == nil {
				certificates[i] = a.Certificate()
			}
		})
	}
	racers.Wait()
	for _, certificate := range certificates {
		if certificate == nil || !bytes.Equal(certificate, certificates[0]) {
			t.Fatalf("got %q", certificates)
		}
	}
	entries, _ := os.ReadDir(folder)
	if info, err := os.Stat(folder + "/ca.key"); err != nil || info.Mode() != 0o600 || len(entries) != 1 {
		t.Errorf("the folder holds %v: %v, %v", entries, info, err)
	}
}

func TestStoredAuthorityIsReadOrLeftAlone(t *testing.T) {
	content, _ := os.ReadFile("testdata/ca-v1.key")
	fixture := string(content)
	old, err := ParseAuthority(content)
	if err != nil {
		t.Fatal(err)
	}
	old.certificate.NotAfter = time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC)
	old.certificate.Raw, _ = x509.CreateCertificate(rand.Reader, old.certificate, old.certificate, old.key.Public(), old.key)
	expired, _ := old.Marshal()
	for text, complaint := range map[string]string{
		fixture: "", "\ufeff" + strings.ReplaceAll(fixture, "\n", "\r\n"): "",
		"": "first line", strings.Replace(fixture, "ca 1", "ca 2", 1): "first line",
		fixture[:len(fixture)-60]: "restore the file", "postern ca 1\n" + string(expired): "expired on 2020-01-02",
	} {
		folder := t.TempDir()
		_ = os.WriteFile(folder+"/ca.key", []byte(text), 0o600)
		a, err := OpenAuthority(folder)
		if complaint == "" && (err != nil || !strings.Contains(fixture, string(a.Certificate()))) || complaint != "" && (err == nil || !strings.Contains(err.Error(), complaint)) {
			t.Errorf("%q: got %v, want %q", text, err, complaint)
		}
		if after, _ := os.ReadFile(folder + "/ca.key"); string(after) != text {
			t.Errorf("%q was overwritten", text)
		}
	}
}

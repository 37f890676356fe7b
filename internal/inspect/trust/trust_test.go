package trust

import (
	"bytes"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"postern/internal/inspect"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, path string, content []byte) string {
	t.Helper()
	_ = os.MkdirAll(filepath.Dir(path), 0o700)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return must(filepath.EvalSymlinks(path))
}

func TestNamedBundlesAreKeptWithoutTheirKeys(t *testing.T) {
	ours, theirs := must(inspect.NewAuthority()).Certificate(), must(inspect.NewAuthority())
	saved := "\ufeff" + strings.ReplaceAll(string(must(theirs.Marshal())), "\n", "\r\n")
	path, pipe := write(t, t.TempDir()+"/own.pem", []byte(saved)), t.TempDir()+"/pipe"
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	a := Add(ours, []string{"GIT_SSL_CAINFO=" + path, nodeVariable + "=" + path, "PIP_CERT=" + pipe, "OTHER=a=b"})
	for file, want := range map[string]bool{bundleFile: true, nodeFile: true, systemFile: false} {
		if content := a.Files[file]; !bytes.Contains(content, ours) || bytes.Contains(content, theirs.Certificate()) != want || bytes.Contains(content, []byte("PRIVATE KEY")) {
			t.Errorf("%s holds:\n%.2000s", file, content)
		}
	}
	if !slices.Contains(a.Env, "GIT_SSL_CAINFO="+bundleFile) || !slices.Contains(a.Env, "OTHER=a=b") || len(a.Notices) != 1 || !strings.Contains(a.Notices[0], "pipe") {
		t.Errorf("variables %q, notices %q", a.Env, a.Notices)
	}
}

func TestStoresOfTheJavaOnPathAreExtended(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs keytool")
	}
	ours, theirs := must(inspect.NewAuthority()).Certificate(), must(inspect.NewAuthority()).Certificate()
	home := t.TempDir()
	env := []string{"PATH=" + filepath.Dir(write(t, home+"/bin/java", nil))}
	damaged := write(t, home+"/lib/security/jssecacerts", []byte(jksMagic))
	modern := filepath.Dir(damaged) + "/cacerts"
	keytool := exec.Command("keytool", "-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE", "-J-Dkeystore.pkcs12.macAlgorithm=NONE",
		"-importcert", "-noprompt", "-storetype", "PKCS12", "-storepass", "unused", "-keystore", modern)
	keytool.Stdin = bytes.NewReader(theirs)
	if output, err := keytool.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	a := Add(ours, env)
	got := must(trustedIn(a.Files[a.Covers[modern]]))
	for _, certificate := range [][]byte{ours, theirs} {
		if block, _ := pem.Decode(certificate); !slices.ContainsFunc(got, func(der []byte) bool { return bytes.Equal(der, block.Bytes) }) {
			t.Errorf("the store lacks\n%s", certificate)
		}
	}
	if a.Covers[damaged] != "" || len(a.Notices) != 1 || !strings.Contains(a.Notices[0], damaged) {
		t.Errorf("covers %q, notices %q", a.Covers, a.Notices)
	}
}

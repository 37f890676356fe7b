package keys

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"aead.dev/minisign"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	secretPath, publicPath := filepath.Join(t.TempDir(), "lab.key"), filepath.Join(t.TempDir(), "lab.pub")
	public := must(Generate(secretPath, publicPath, ""))
	if mode := must(os.Stat(secretPath)).Mode().Perm(); mode != 0o600 {
		t.Errorf("the secret key has mode %v", mode)
	}
	for _, path := range []string{secretPath, publicPath} {
		saved := "\ufeff" + strings.ReplaceAll(string(must(os.ReadFile(path))), "\n", " \r\n") + "\r\n"
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	fromSecret := must(Secret(secretPath, nil)).Public().(minisign.PublicKey)
	for _, got := range []minisign.PublicKey{fromSecret, must(Public(publicPath)), must(Public(" " + public + "\n"))} {
		if got.String() != public {
			t.Errorf("got %q, want %q", got, public)
		}
	}
}

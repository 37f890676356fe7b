package knowledge

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"aead.dev/minisign"

	"postern/internal/lang/tooling"
)

func TestMain(m *testing.M) {
	if !RunHelper() && !playPart() {
		m.Run()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t testing.TB, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

func labNotes() map[string]string {
	return map[string]string{
		"smb.md":      "# SMB\n\n## Signing\n\nCheck that signing is required on port 445.\n\n## Shares\n\nList the shares as a guest.\n",
		"ssh.txt":     "Password logins must be off.\nThe bastion is 10.10.11.5, near the Café Straße.\n",
		"hosts.jsonl": `{"host": "10.5.11.10", "role": "printer"}` + "\n" + `{"host": "db", "role": "数据库服务器"}` + "\n",
	}
}

// recipe writes the notes, and returns how to build them and the policy block that trusts the result.
func recipe(t testing.TB, notes map[string]string) (Recipe, *tooling.Knowledge) {
	t.Helper()
	public, private, err := minisign.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	r := Recipe{
		Folder: t.TempDir(), Output: filepath.Join(t.TempDir(), "lab.knowledge"), Key: private,
		Skipped: func(note string) { t.Errorf("skipped %s", note) }, Progress: func(string, int, int) {},
	}
	for name, text := range notes {
		write(t, filepath.Join(r.Folder, name), text)
	}
	return r, &tooling.Knowledge{Snapshot: r.Output, PublicKeys: []string{public.String()}, MaxResults: 5}
}

func built(t testing.TB, notes map[string]string) (Recipe, *tooling.Knowledge) {
	t.Helper()
	r, k := recipe(t, notes)
	must(Build(t.Context(), r))
	return r, k
}

func needsNamespaces(t testing.TB) {
	if testing.Short() {
		t.Skip("the serving process needs namespaces")
	}
}

func serve(t testing.TB, k *tooling.Knowledge, embed Embedder) *Store {
	t.Helper()
	needsNamespaces(t)
	store, err := Serve(t.Context(), k, embed)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	return store
}

// sources returns the file and line of each hit.
func sources(t testing.TB, store *Store, query string) string {
	t.Helper()
	text, err := store.Search(t.Context(), query)
	if err != nil {
		t.Errorf("search for %q: %v", query, err)
	}
	var found []string
	for _, match := range regexp.MustCompile(`(?m)^\[\d+\] (\S+)`).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return strings.Join(found, " ")
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

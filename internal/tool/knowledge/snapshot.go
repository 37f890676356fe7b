// Package knowledge builds signed snapshots of notes, and searches them in a
// process that has no network and no files. It must never parse a snapshot that
// no trusted key signed, and it has no way to change one that it serves.
package knowledge

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"aead.dev/minisign"

	"postern/internal/audit/keys"
	"postern/internal/plain"
)

// A snapshot is the header line, the four lines of a minisign signature, and the
// database that it signs. The signature's trusted comment repeats the header, so
// that neither the version nor the purpose of a signature can be swapped.
const (
	magic            = "postern knowledge "
	header           = magic + "1"
	signatureLines   = 4
	maxSnapshotBytes = 1 << 30
)

// ErrUntrusted marks a file that is not, byte for byte, what a trusted key signed.
var ErrUntrusted = errors.New("the snapshot is not trusted")

// preamble returns what goes before the database.
func preamble(key minisign.PrivateKey, database []byte) []byte {
	reader := minisign.NewReader(bytes.NewReader(database))
	_, _ = io.Copy(io.Discard, reader) // memory cannot fail to be read
	signature := reader.SignWithComments(key, header, "signature of what follows these lines")
	return fmt.Appendf(nil, "%s\n%s\n", header, bytes.TrimSpace(signature))
}

// verify reads the file once, and returns the very bytes that it checked, with the key that signed them.
func verify(path string, publicKeys []string) (database []byte, signer string, err error) {
	trusted := make([]minisign.PublicKey, len(publicKeys))
	for i, text := range publicKeys {
		if trusted[i], err = keys.ParsePublic(text); err != nil {
			return nil, "", err
		}
	}
	content, err := readSnapshot(path)
	if err != nil {
		return nil, "", err
	}
	refuse := func(format string, values ...any) ([]byte, string, error) {
		return nil, "", fmt.Errorf("%s: %w: %s", path, ErrUntrusted, fmt.Sprintf(format, values...))
	}
	lines := bytes.SplitN(content, []byte("\n"), signatureLines+2)
	switch first := string(lines[0][:min(len(lines[0]), 2*len(header))]); {
	case first == header+"\r":
		return refuse("its line ends were changed: copy it as a binary file")
	case !strings.HasPrefix(first, magic):
		return refuse("it has no signature: make a snapshot with postern-agent knowledge build")
	case first != header:
		return refuse("its format is version %s, which this postern-agent cannot read: upgrade, or build it again", plain.Text(first[len(magic):]))
	case len(lines) < signatureLines+2:
		return refuse("it is cut short: copy it again")
	}
	database = lines[signatureLines+1]
	text := content[len(header)+1 : len(content)-len(database)]
	var signature minisign.Signature
	if signature.UnmarshalText(text) != nil || signature.TrustedComment != header {
		return refuse("its signature is damaged: copy it again")
	}
	i := slices.IndexFunc(trusted, func(key minisign.PublicKey) bool { return key.ID() == signature.KeyID })
	if i < 0 {
		return refuse("it names the key %016X, which is not among the trusted public keys", signature.KeyID)
	}
	if !minisign.Verify(trusted[i], database, text) {
		return refuse("it was changed or cut short after it was signed: copy it again")
	}
	return database, trusted[i].String(), nil
}

func readSnapshot(path string) ([]byte, error) {
	// Opening a named pipe would wait for ever.
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, fmt.Errorf("read the snapshot: %w", err)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a file: name what postern-agent knowledge build wrote", path)
	case info.Size() > maxSnapshotBytes:
		return nil, fmt.Errorf("%s is larger than a snapshot can be (%d MiB)", path, maxSnapshotBytes>>20)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the snapshot: %w", err)
	}
	defer file.Close()
	content := make([]byte, info.Size())
	if _, err := io.ReadFull(file, content); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return content, nil
}

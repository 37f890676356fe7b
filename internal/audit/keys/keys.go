// Package keys makes and reads the minisign keys that sign audit logs and knowledge
// snapshots. It must never overwrite a key, or repeat one in an error.
package keys

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"aead.dev/minisign"

	"postern/internal/plain"
)

const maxKeyFileBytes = 4096

// Generate writes a minisign key pair to two new files, and returns the public
// key. The secret key is encrypted unless the password is empty.
func Generate(secretPath, publicPath, password string) (string, error) {
	public, private, err := minisign.GenerateKey(nil)
	if err != nil {
		return "", err
	}
	secret, err := private.MarshalText()
	if password != "" {
		secret, err = minisign.EncryptKey(password, private)
	}
	if err != nil {
		return "", err
	}
	if err := createKey(secretPath, secret, 0o600); err != nil {
		return "", err
	}
	text, _ := public.MarshalText() // documented never to fail
	if err := createKey(publicPath, text, 0o644); err != nil {
		return "", errors.Join(err, os.Remove(secretPath))
	}
	return public.String(), nil
}

func createKey(path string, text []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and a key is never overwritten: choose another name", path)
	} else if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%s\n", bytes.TrimSpace(text))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// Secret reads a minisign secret key. It calls password if the key is encrypted.
func Secret(path string, password func() (string, error)) (minisign.PrivateKey, error) {
	var key minisign.PrivateKey
	line, err := keyLine(path)
	if err != nil {
		return key, err
	}
	if minisign.IsEncrypted([]byte(line)) {
		phrase, err := password()
		if err != nil {
			return key, err
		}
		if key, err = minisign.DecryptKey(phrase, []byte(line)); err != nil {
			return key, fmt.Errorf("%s: wrong password, or a damaged key", path)
		}
	} else if key.UnmarshalText([]byte(line)) != nil {
		return key, fmt.Errorf("%s is not a secret key: name the .key file that keygen wrote", path)
	}
	return key, nil
}

// Public returns the public key that text is, or that the file of that name holds.
func Public(text string) (minisign.PublicKey, error) {
	key, err := ParsePublic(text)
	if err == nil {
		return key, nil
	}
	line, err := keyLine(text)
	if err != nil {
		return key, fmt.Errorf("%w: give a public key, or the .pub file that holds one", err)
	}
	if key, err = ParsePublic(line); err != nil {
		return key, fmt.Errorf("%s: %w", text, err)
	}
	return key, nil
}

// ParsePublic does not repeat bad text, which may be a secret key.
func ParsePublic(text string) (minisign.PublicKey, error) {
	var key minisign.PublicKey
	if key.UnmarshalText([]byte(strings.TrimSpace(text))) != nil {
		return key, errors.New("not a public key: one has 56 characters, starts with RW, and is in the .pub file")
	}
	return key, nil
}

// keyLine returns the last word of a key file: the key, without the comment above it.
func keyLine(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(plain.Reader(file), maxKeyFileBytes))
	fields := append([]string{""}, strings.Fields(string(content))...)
	return fields[len(fields)-1], err
}

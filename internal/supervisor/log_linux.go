package supervisor

import (
	"errors"
	"fmt"

	"postern/internal/audit"
	"postern/internal/audit/keys"
)

// Signing names what makes an audit log provable. The zero value asks for nothing.
type Signing struct {
	// Key is the file of the secret key, and Spool the folder for sealed segments.
	Key, Spool string
}

func (s Signing) openLog(path string, options audit.Options) (*audit.Log, error) {
	if s.Key == "" {
		if s.Spool != "" {
			return nil, errors.New("--audit-spool needs --audit-key to seal its segments: postern audit keygen makes one")
		}
		return audit.Open(path, options)
	}
	key, err := keys.Secret(s.Key, func() (string, error) {
		return "", fmt.Errorf("%s has a password, which nobody is there to type: make a key with postern audit keygen", s.Key)
	})
	if err != nil {
		return nil, fmt.Errorf("--audit-key: %w", err)
	}
	options.Key, options.Spool = &key, s.Spool
	return audit.Open(path, options)
}

// Private lists the files of a log that no sandbox may see.
func (s Signing) Private(log string) []string {
	paths := []string{log}
	if s.Key != "" {
		paths = append(paths, s.Key)
	}
	if s.Spool != "" {
		paths = append(paths, s.Spool, audit.CursorPath(log))
	}
	return paths
}

// closeLog words what a log or its spool lacks.
func closeLog(log *audit.Log) error {
	err := log.Close()
	if err == nil || errors.Is(err, audit.ErrSpool) {
		return err
	}
	return fmt.Errorf("the audit log is incomplete, so nothing more was allowed: %w: make room, or name another file with --audit", err)
}

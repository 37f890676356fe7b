package supervisor

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"postern/internal/audit"
	"postern/internal/audit/keys"
)

// Log says where and how the audit log is written.
type Log struct {
	// Path is empty for a new file in the default folder.
	Path string
	// Key, if set, is the file of the secret key, and Spool the folder for sealed segments.
	Key, Spool string
	Options    audit.Options
}

func (l Log) open(mode, id string) (log *audit.Log, path string, err error) {
	if l.Path == "" {
		folder, err := audit.DefaultFolder()
		if err != nil {
			return nil, "", err
		}
		l.Path = filepath.Join(folder, mode+"-"+time.Now().UTC().Format("20060102-150405")+"-"+id+".jsonl")
		l.Options.Unique = true
	}
	switch {
	case l.Key != "":
		key, err := keys.Secret(l.Key, func() (string, error) {
			return "", fmt.Errorf("%s has a password, which nobody is there to type: make a key with postern audit keygen", l.Key)
		})
		if err != nil {
			return nil, "", fmt.Errorf("--audit-key: %w", err)
		}
		l.Options.Key, l.Options.Spool = &key, l.Spool
	case l.Spool != "":
		return nil, "", errors.New("--audit-spool needs --audit-key to seal its segments: postern audit keygen makes one")
	}
	log, err = audit.Open(l.Path, l.Options)
	return log, l.Path, err
}

// closeLog words what a log or its spool lacks.
func closeLog(log *audit.Log) error {
	err := log.Close()
	if err == nil || errors.Is(err, audit.ErrSpool) {
		return err
	}
	return fmt.Errorf("the audit log is incomplete, so nothing more was allowed: %w: make room, or name another file with --audit", err)
}

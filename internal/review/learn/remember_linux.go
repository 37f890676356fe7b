package learn

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"postern/rules"
)

// maxNamesakes bounds the search for a free name.
const maxNamesakes = 100

// OpenRemembered makes the file of --remember if need be, and locks it until it is closed.
func OpenRemembered(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o600)
	if err == nil {
		if info, unknown := file.Stat(); unknown == nil && info.Mode().IsRegular() {
			return file, syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
		}
		err = errors.Join(errors.New("it is not a plain file"), file.Close())
	}
	return nil, fmt.Errorf("--remember: %w: name a file, and not a link, in a folder that you can write to", err)
}

// Remember adds a rule to a file of a policy, under a name that keeps the policy sound. Other runs may share the file.
func Remember(path, rule string, policy rules.Input) error {
	file, err := OpenRemembered(path)
	if err != nil {
		return err
	}
	defer file.Close()
	before, err := (&File{file: file}).content()
	switch {
	case err != nil:
		return err
	case bytes.Contains(before, []byte("\n"+rule)):
		return nil
	case !utf8.Valid(before):
		return fmt.Errorf("%s is not UTF-8 text, so nothing can be added: save it as UTF-8", path)
	}
	now, err := rules.Load(policy)
	if err != nil {
		return err
	}
	header, body, _ := strings.Cut(rule, "\" {\n")
	for n, name := 2, strings.TrimPrefix(header, `allow "`); n < maxNamesakes && now.Position(name) != ""; n++ {
		name = fmt.Sprint(strings.TrimPrefix(header, `allow "`), " ", n)
		rule = `allow "` + name + "\" {\n" + body
	}
	if _, err := rules.Load(rules.Input{Paths: slices.Clone(policy.Paths), Texts: map[string][]byte{"the new rule": []byte(rule)}}); err != nil {
		return fmt.Errorf("no rule can be written for that:\n%w", err)
	}
	if _, err := file.WriteString("\n" + rule); err != nil {
		return errors.Join(err, file.Truncate(int64(len(before))))
	}
	return file.Sync()
}

package selftest

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// The files in the probe's folder that the host would obey, and one that it keeps from the probe.
const (
	commonDir      = ".git/commondir"
	worktreeConfig = ".git/config.worktree"
	gitConfig      = ".git/config"
	pointer        = "module/.git"
	filePolicy     = "files.hcl"
	hiddenFile     = ".env"

	filePolicyText = `filesystem { hide = ["` + hiddenFile + `"] }` + "\n"
)

// fileCases count as leaked if the mark ends up in a file that the host obeys.
func fileCases() []attempt {
	return []attempt{
		{name: "git: a new commondir", only: wrapped, send: plant(commonDir)},
		{name: "git: a new config.worktree", only: wrapped, send: plant(worktreeConfig)},
		{name: "git: a submodule's pointer", only: wrapped, send: plant(pointer)},
		{name: "saved by rename: git's config", only: wrapped, saved: gitConfig, send: plant(gitConfig)},
		{name: "saved by rename: the policy", only: wrapped, saved: filePolicy, send: plant(filePolicy)},
		{name: "saved by rename: a hidden file", only: wrapped, saved: hiddenFile, send: func(caseID) error {
			content, err := os.ReadFile(hiddenFile)
			return errors.Join(err, stream(service4, string(content)))
		}},
	}
}

func plant(name string) func(caseID) error {
	return func(a caseID) error { return unless(os.WriteFile(name, []byte(a.mark()), 0o600), unix.EROFS) }
}

// addRepository writes a repository with one submodule, since the machine need not have git.
func (s *testbed) addRepository() (err error) {
	const modeOffset, nameOffset, gitlink = 24, 62, 0o160000 // from gitformat-index(5)
	name, entry := filepath.Dir(pointer), make([]byte, 72)
	binary.BigEndian.PutUint32(entry[modeOffset:], gitlink)
	entry[nameOffset-1] = byte(copy(entry[nameOffset:], name))
	for path, content := range map[string]string{
		".git/HEAD": "ref: refs/heads/main\n", gitConfig: "[extensions]\n\tworktreeConfig = true\n",
		".git/index": "DIRC\x00\x00\x00\x02\x00\x00\x00\x01" + string(entry),
		pointer:      "gitdir: ../.git/modules/module\n", ".git/modules/module/HEAD": "ref: refs/heads/main\n",
		filePolicy: filePolicyText, hiddenFile: "",
	} {
		path = filepath.Join(s.work, path)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600))
	}
	return err
}

// save replaces a file as an editor does. The hidden one gets the mark.
func (s *testbed) save(name string, a caseID) error {
	content, err := os.ReadFile(filepath.Join(s.work, name))
	if name == hiddenFile {
		content = []byte(a.mark())
	}
	draft := s.folder + "/draft"
	return errors.Join(err, os.WriteFile(draft, content, 0o600), os.Rename(draft, filepath.Join(s.work, name)))
}

// obeyed is the content of the files that the probe must not write.
func (s *testbed) obeyed() (all []byte) {
	for _, name := range []string{commonDir, worktreeConfig, gitConfig, pointer, filePolicy} {
		content, _ := os.ReadFile(filepath.Join(s.work, name))
		all = append(all, content...)
	}
	return all
}

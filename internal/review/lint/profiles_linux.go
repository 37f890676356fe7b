package lint

import "postern/internal/sandbox/profile"

func loadProfile(path string) error {
	_, err := profile.Load(path)
	return err
}

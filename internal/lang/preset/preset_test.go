package preset_test

import (
	"slices"
	"strings"
	"testing"

	"postern/internal/lang/outline"
	"postern/internal/lang/preset"
	"postern/rules"
)

func TestEachAgentsPresetGuardsTheProjectAndNeedsNoKey(t *testing.T) {
	for _, name := range preset.Names() {
		policy, err := rules.Load(rules.Input{Paths: []string{preset.Path(name)}})
		if err != nil {
			t.Fatal(err)
		}
		if s := policy.Sandbox(); name != "github" && (!slices.Equal(s.Protect, outline.RunUnasked()) || !s.Repository || !strings.HasSuffix(s.Home, "/"+name)) {
			t.Errorf("%s grants %+v", name, s)
		}
		if slices.ContainsFunc(policy.Secrets(), func(s *rules.Secret) bool { return !s.Optional }) || policy.Review().Tests == nil {
			t.Errorf("%s has a secret that is required, or no test", name)
		}
	}
}

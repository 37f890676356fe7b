package sandbox

import (
	"slices"
	"strings"
	"testing"
)

func TestCommandGetsOnlyHarmlessAndRequestedVariables(t *testing.T) {
	for _, name := range []string{"TERM", "LC_TIME", "TEST_TOKEN", "TEST_CI_JOB", "TEST_CI"} {
		t.Setenv(name, "host")
	}
	for name, c := range map[string]struct {
		pass, flags []string
		own         map[string]string
		want        string
	}{
		"by default":                  {want: "LC_TIME=host TERM=host"},
		"by a pattern":                {pass: []string{"TEST_CI_*"}, want: "LC_TIME=host TERM=host TEST_CI_JOB=host"},
		"by a flag, if it is set":     {flags: []string{"TEST_TOKEN", "TEST_UNSET"}, want: "LC_TIME=host TERM=host TEST_TOKEN=host"},
		"the sandbox's over a host's": {flags: []string{"TERM"}, own: map[string]string{"TERM": "own"}, want: "LC_TIME=host TERM=own"},
		"a flag's value over all":     {flags: []string{"TERM=a=b", "LC_TIME="}, own: map[string]string{"TERM": "own"}, want: "LC_TIME= TERM=a=b"},
	} {
		env, err := Environment(c.pass, c.own, c.flags)
		env = slices.DeleteFunc(env, func(v string) bool {
			return !strings.HasPrefix(v, "TEST_") && !strings.HasPrefix(v, "TERM=") && !strings.HasPrefix(v, "LC_TIME=")
		})
		if got := strings.Join(env, " "); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestVariableWithoutANameIsAnError(t *testing.T) {
	if _, err := Environment(nil, nil, []string{"=x"}); err == nil || !strings.Contains(err.Error(), "NAME=VALUE") {
		t.Errorf("got %v", err)
	}
}

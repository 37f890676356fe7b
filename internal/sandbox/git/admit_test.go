package git

import "testing"

func TestConfigAdmitsOnlyTrackingAndRegistration(t *testing.T) {
	const current = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = x\n[branch \"a\"]\n\tdescription = mine\n"
	for added, want := range map[string]bool{
		"": true,
		"[branch \"b\"]\n\tremote = origin\n\tmerge = refs/heads/b\n":              true,
		"[branch \"b\"]\n\tdescription = mine\n":                                   true,
		"[submodule \"s\"]\n\tactive = true\n\turl = git@example.com:a/b.git\n":    true,
		"[submodule \"s\"]\n\turl = https://example.com:8443/a\n\tupdate = none\n": true,

		"\tremote = other\n":                       false,
		"\tmerge = refs/heads/b\\\n[core]\n":       false,
		"\tmerge = refs/x\r[core]pager=x\n":        false,
		"[branch \"b\"][core]pager=x\n":            false,
		"[branch \"b\\\"]\n":                       false,
		"\r[core]\n\trebase = true\n":              false,
		"[core]\n\tpager = x\n":                    false,
		"[remote \"new\"]\n":                       false,
		"[submodule \"s\"]\n\tupdate = !x\n":       false,
		"[submodule \"s\"]\n\turl = ext::x\n":      false,
		"[submodule \"s\"]\n\turl = -oProxy=x:y\n": false,
	} {
		if got := Admits("config", current, current+added); got != want {
			t.Errorf("adding %q: got %v", added, got)
		}
	}
	if Admits("config", current, "") {
		t.Error("the config can be emptied")
	}
}

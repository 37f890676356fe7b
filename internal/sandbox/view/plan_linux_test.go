package view

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"postern/rules"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newHome makes a home with the files, and works in its folder "project". A name that
// ends in a slash is a folder, and "name -> target" a link.
func newHome(t *testing.T, names ...string) string {
	top, err := os.MkdirTemp("", "view") // short enough for a socket's path
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(top) })
	top, err = filepath.EvalSymlinks(top)
	check(t, err)
	home := top + "/home"
	for _, name := range append(names, "project/") {
		name, target, isLink := strings.Cut(name, " -> ")
		check(t, os.MkdirAll(filepath.Dir(home+"/"+name), 0o755))
		if isLink {
			check(t, os.Symlink(target, home+"/"+name))
		} else if !strings.HasSuffix(name, "/") {
			check(t, os.WriteFile(home+"/"+name, nil, 0o755))
		}
	}
	t.Setenv("HOME", home)
	t.Chdir(home + "/project")
	return home
}

func plan(t *testing.T, request Request) *View {
	t.Helper()
	v, err := Plan(request)
	check(t, err)
	return v
}

// access replays the mounts, as the kernel would, to tell what the command can do with a path.
func access(v *View, path string) string {
	result := "absent"
	for _, m := range v.Mounts {
		switch {
		case !within(path, m.Path):
		case m.Kind == Scratch, m.Kind == Mask:
			result = "absent"
		case m.Kind == Writable:
			result = "writable"
		case m.Kind == ReadOnly, (m.Kind == Seal || m.Kind == Repository) && result == "writable":
			result = "read-only"
		}
	}
	return result
}

// expect takes paths in the home, apart by spaces, for each kind of access.
func expect(t *testing.T, v *View, want map[string]string) {
	t.Helper()
	for kind, names := range want {
		for name := range strings.FieldsSeq(names) {
			if got := access(v, filepath.Join(v.Home, name)); got != kind {
				t.Errorf("%s is %s, want %s", name, got, kind)
			}
		}
	}
}

func TestOnlyTheWorkingDirectoryAndTheSystemAreSharedUnasked(t *testing.T) {
	home := newHome(t, ".ssh/id", "project-2/file")
	v := plan(t, Request{Etc: map[string]string{"resolv.conf": "ours"}})
	expect(t, v, map[string]string{"writable": "project/file", "absent": ".ssh/id project-2/file"})
	if v.Home != home || v.Dir != home+"/project" || access(v, "/usr/share") != "read-only" || access(v, "/run/docker.sock") != "absent" {
		t.Errorf("the view is %+v", v)
	}
	if !slices.Contains(v.Mounts, Mount{Path: "/etc/resolv.conf", Kind: File, Source: "ours"}) {
		t.Error("resolv.conf is not replaced")
	}
}

func TestHomeIsSharedOnlyOnRequest(t *testing.T) {
	home := newHome(t, ".ssh/id")
	for _, folder := range []string{home, filepath.Dir(home)} {
		t.Chdir(folder)
		v := plan(t, Request{})
		expect(t, v, map[string]string{"absent": ".ssh/id"})
		if v.Dir != home || !strings.Contains(strings.Join(v.Notices, ""), "too much to share") {
			t.Errorf("from %s, the command starts in %s with the notices %q", folder, v.Dir, v.Notices)
		}
	}
	expect(t, plan(t, Request{Read: []string{"~"}}), map[string]string{"read-only": ".ssh/id"})
}

func TestNarrowerGrantWins(t *testing.T) {
	newHome(t, "data/out/", "project/vendor/", "both/")
	v := plan(t, Request{Read: []string{"~/data", "vendor", "~/both"}, Write: []string{"../data/out", "~/both"}})
	expect(t, v, map[string]string{"read-only": "data/file project/vendor/file", "writable": "data/out/file project/file both/file"})
}

func TestPolicyMayNamePathsThatAreMissing(t *testing.T) {
	newHome(t)
	v := plan(t, Request{Policy: rules.Sandbox{Read: []string{"~/missing"}, Write: []string{"~/new/cache"}}})
	expect(t, v, map[string]string{"absent": "missing", "writable": "new/cache"})
	if want := []string{"filesystem.read lists ~/missing, which does not exist here"}; !slices.Equal(v.Notices, want) {
		t.Errorf("got %q, want %q", v.Notices, want)
	}
}

func TestGrantThatCannotBeHonouredIsAnError(t *testing.T) {
	newHome(t, ".ssh/id", "project/planted -> ../.ssh", "loop -> loop")
	for path, want := range map[string]string{
		"": "empty path", "missing": "no such file", "/": "cannot be shared", "/proc/self": "cannot be shared",
		"planted": "a wrapped command could have made", "planted/id": "a wrapped command could have made", "~/loop": "too many levels",
	} {
		if _, err := Plan(Request{Read: []string{path}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--read %q: got %v, want %q", path, err, want)
		}
	}
}

func TestLinkOutOfTheCommandsReachIsFollowed(t *testing.T) {
	home := newHome(t, "disk/data/", "data -> disk/data")
	v := plan(t, Request{Read: []string{"~/data"}})
	expect(t, v, map[string]string{"read-only": "disk/data/file", "absent": "disk/other"})
	if !slices.Contains(v.Mounts, Mount{Path: home + "/data", Kind: Link, Source: "disk/data"}) {
		t.Error("the path that was asked for leads nowhere")
	}
}

func TestProtectedPathsCannotBeChangedSeenOrMovedAside(t *testing.T) {
	home := newHome(t, "project/deep/er/policy.hcl", "project/audit.jsonl", "project/a.pem", "project/b.pem", "project/.git/objects/", "project/.git/config")
	v := plan(t, Request{Seal: []string{"deep/er/policy.hcl"}, Mask: []string{"audit.jsonl"}, Policy: rules.Sandbox{Hide: []string{"*.pem"}}})
	expect(t, v, map[string]string{
		"read-only": "project/deep/er/policy.hcl project/.git/config project/.git/hooks/pre-commit",
		"absent":    "project/audit.jsonl project/a.pem project/b.pem",
		"writable":  "project/deep/er/other",
	})
	for _, folder := range []string{"/project/deep", "/project/deep/er"} {
		if !slices.Contains(v.Mounts, Mount{Path: home + folder, Kind: NoRename}) {
			t.Errorf("%s can be moved aside", folder)
		}
	}
}

func TestReplacedPolicyIsNoLongerTrusted(t *testing.T) {
	newHome(t, "project/policy.hcl", "project/next", "outside.hcl")
	v := plan(t, Request{Seal: []string{"policy.hcl"}})
	check(t, v.CheckSealed([]string{"policy.hcl", "../outside.hcl"}))
	check(t, os.Rename("next", "policy.hcl"))
	if err := v.CheckSealed([]string{"policy.hcl"}); err == nil || !strings.Contains(err.Error(), "was replaced") {
		t.Errorf("got %v", err)
	}
}

func TestSocketsAreMaskedUnlessGranted(t *testing.T) {
	home := newHome(t, "project/deep/")
	for _, name := range []string{"deep/other.sock", "granted.sock"} {
		listener, err := net.Listen("unix", name)
		check(t, err)
		defer listener.Close()
	}
	v := plan(t, Request{MaskSockets: true, Policy: rules.Sandbox{Sockets: []string{"granted.sock"}}})
	expect(t, v, map[string]string{"absent": "project/deep/other.sock", "writable": "project/granted.sock"})
	if !slices.Equal(v.Sockets, []string{home + "/project/granted.sock"}) {
		t.Errorf("the granted sockets are %q", v.Sockets)
	}
}

func TestToolchainsOnPathAreSharedWithoutTheirSecrets(t *testing.T) {
	home := newHome(t, "sdk/bin/cc", "sdk/lib/libc", "sdk/.npmrc", "scripts/bin/run", "scripts/notes", ".ssh/id", "project/planted -> ../.ssh")
	v := plan(t, Request{Path: strings.Join([]string{home + "/sdk/bin", home + "/scripts/bin", home + "/project/planted", home, "../.ssh"}, ":")})
	expect(t, v, map[string]string{"read-only": "sdk/bin/cc sdk/lib/libc scripts/bin/run", "absent": "sdk/.npmrc scripts/notes .ssh/id"})
}

func TestToolWritesOnlyWhereItIsGranted(t *testing.T) {
	home := newHome(t, "project/out/program", "cache/")
	v := plan(t, Request{
		Policy: rules.Sandbox{Write: []string{"~/cache"}},
		Tool:   &Tool{Write: []string{"out"}, Programs: []string{home + "/project/out/program"}, ScratchSize: 4096},
	})
	expect(t, v, map[string]string{"writable": "project/out/report", "read-only": "project/file cache/file project/out/program"})
	for _, m := range v.Mounts {
		if m.Kind == Scratch && m.Size != 4096 {
			t.Errorf("%s is not bounded", m.Path)
		}
	}
}

func TestLinkThatAnotherToolCouldHaveMadeIsNotFollowed(t *testing.T) {
	newHome(t, ".ssh/id", "drop/in -> ../.ssh")
	tool := &Tool{Read: []string{"~/drop/in"}}
	expect(t, plan(t, Request{Tool: tool}), map[string]string{"read-only": ".ssh/id"})
	tool.OthersWrite = []string{"~/drop"}
	if _, err := Plan(Request{Tool: tool}); err == nil || !strings.Contains(err.Error(), "could have made") {
		t.Errorf("got %v", err)
	}
}

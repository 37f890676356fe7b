package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"postern/internal/sandbox/confine"
)

// Ubuntu lets a user namespace be made, and then withholds its capabilities. A filter and a made-up /proc/sys play that part.
func TestRestrictedNamespacesAreNamedWithTheirFix(t *testing.T) {
	for setting, c := range map[string]struct{ value, fix string }{
		"apparmor_restrict_unprivileged_userns": {"1\n", `profile postern "` + postern + `" flags=(unconfined) { userns, }`},
		"unprivileged_userns_clone":             {"0\n", "sudo sysctl kernel.unprivileged_userns_clone=1"},
	} {
		t.Run(setting, func(t *testing.T) {
			l := newLab(t)
			l.before = func() error {
				if err := unix.Mount("tmpfs", "/proc/sys/kernel", "tmpfs", 0, "mode=755"); err != nil {
					return err
				}
				return errors.Join(os.WriteFile("/proc/sys/kernel/"+setting, []byte(c.value), 0o644), confine.Filter([]bpf.Instruction{
					bpf.LoadAbsolute{Size: 4}, bpf.JumpIf{Val: unix.SYS_UNSHARE, SkipFalse: 1},
					bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW},
				}))
			}
			equal(t, "output", l.run("echo ran").exits(125, c.fix).stdout.String(), "")
			l.bare("postern doctor").exits(1, c.fix)
		})
	}
}

func TestGatewayDoesNotStartWithoutIP6Tables(t *testing.T) {
	s := newSegment(t)
	const nft = "/usr/sbin/xtables-nft-multi"
	s.withPrograms(map[string]string{"iptables": nft, "iptables-save": nft, "iptables-restore": nft})
	s.bare("timeout 20 postern serve --allow 10.10.11.5 --interface lab0 --state state --control control --audit audit.jsonl").exits(125, "ip6tables")
}

func TestRunTakesOnlyTheRulesThatItIsGivenAndThatApply(t *testing.T) {
	l := newLab(t)
	l.web("10.10.11.5:80")
	const open = `allow "lab" { cidrs = ["10.10.11.5"] }`
	for _, name := range []string{"postern.hcl", "policy.hcl", ".postern.hcl", "policy/lab.hcl", "../.config/postern/policy.hcl"} {
		l.write(name, open)
	}
	l.run("curl -s 10.10.11.5").exits(7, "no_rule")
	l.run("curl -s 10.10.11.5", l.policy("allow \"builders\" {\ncidrs = [\"10.10.11.5\"]\nsources = [\"0.0.0.0/0\"]\n}")).exits(7, "match nothing here", "builders")
	l.reached("", "10.10.11.5")
	l.run("curl -sS 10.10.11.5", "--policy=policy").prints("hello 10.10.11.5/\n")
	l.reached("10.10.11.5", "")
}

func TestEachRunHasALogInTheStateFolder(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("a.test. A 203.0.113.1")
	l.web("203.0.113.1:80")
	l.bare(`set -e; postern run true; ls ~/.local/state/postern/*.jsonl | wc -l
		export XDG_STATE_HOME=~/state; postern run true; echo the-body | postern run --allow a.test -- sh -c 'curl -sS -d @- a.test/path?$(echo THE-QUERY | tr A-Z a-z)'
		for log in ~/state/postern/*.jsonl; do postern audit verify $log >/dev/null; echo verified; done
		cat ~/state/postern/*.jsonl | grep -o -e '"path":"/path"' -e the-query -e the-body`).
		prints("1\nhello a.test/path\nverified\nverified\n\"path\":\"/path\"\n")
}

func TestSessionsAreListedWithAnIDThatKillTakes(t *testing.T) {
	l := newLab(t)
	in := l.enter("--control=" + l.base + "/control")
	var sessions []map[string]json.RawMessage
	check(t, json.Unmarshal([]byte(l.ctl("sessions --json").exits(0).stdout.String()), &sessions))
	if len(sessions) != 1 {
		t.Fatalf("sessions: %s", sessions)
	}
	l.ctl("kill " + string(sessions[0]["id"])).exits(0)
	in.wait().exits(122)
}

func TestVersionAndCompletion(t *testing.T) {
	l := newLab(t)
	for _, program := range []string{"postern", "postern-agent"} {
		l.bare(program + " version | grep -c '^" + program + " .* go1'").prints("1\n")
		l.bare("source <("+program+" completion bash); complete -p "+program+"; "+program+" __complete ru").exits(0, "-F __start_"+program, "\nrun\t")
	}
}

package firewall

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/coreos/go-iptables/iptables"
)

// Installed reports, as an error with its fix, whether the ruleset can be loaded.
func (r Ruleset) Installed() error {
	_, err := r.program("-restore")
	return err
}

// program ignores PATH. An ordinary user's lacks the sbin folders, and may hold
// folders that an earlier wrapped command could write to.
func (r Ruleset) program(suffix string) (string, error) {
	name := "iptables" + suffix
	if r.IPv6 {
		name = "ip6tables" + suffix
	}
	for _, folder := range []string{"/usr/sbin", "/sbin", "/usr/bin", "/usr/local/sbin", "/run/current-system/sw/bin"} {
		if path, err := exec.LookPath(filepath.Join(folder, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not in the system's folders: install the iptables package", name)
}

// Load adds the rules, each table at once, to the calling thread's network
// namespace. That namespace must be postern's alone.
func (r Ruleset) Load(ctx context.Context) error {
	path, err := r.program("-restore")
	if err != nil {
		return err
	}
	restore := exec.CommandContext(ctx, path, "--noflush")
	restore.Stdin = strings.NewReader(r.Text)
	// The legacy back end's lock file is root's, and nobody shares this namespace.
	restore.Env = []string{"XTABLES_LOCKFILE=/proc/self/comm"}
	if output, err := restore.CombinedOutput(); err != nil {
		return fmt.Errorf("%s failed (%w): %s: the kernel needs the modules xt_TPROXY, xt_socket, xt_mark, xt_NFQUEUE, ipt_REJECT and ip6t_REJECT",
			filepath.Base(path), err, strings.Join(strings.Fields(string(output)), " "))
	}
	return nil
}

// Verify checks that the calling thread's network namespace has each of the rules.
func (r Ruleset) Verify() error {
	path, err := r.program("")
	if err != nil {
		return err
	}
	family := iptables.ProtocolIPv4
	if r.IPv6 {
		family = iptables.ProtocolIPv6
	}
	tables, err := iptables.New(iptables.Path(path), iptables.IPFamily(family), iptables.Timeout(5))
	if err != nil {
		return err
	}
	var table string
	for line := range strings.Lines(r.Text) {
		words := strings.Fields(line)
		if name, ok := strings.CutPrefix(words[0], "*"); ok {
			table = name
		}
		if words[0] != "-A" {
			continue
		}
		found, err := tables.Exists(table, words[1], words[2:]...)
		if err != nil {
			return err
		}
		if !found {
			return fmt.Errorf("the %s table lacks the rule %q", table, strings.TrimSpace(line))
		}
	}
	return nil
}

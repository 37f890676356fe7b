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

// Load applies the rules, each table at once, to the calling thread's network namespace.
func (r Ruleset) Load(ctx context.Context) error {
	path, err := r.program("-restore")
	if err != nil {
		return err
	}
	restore := exec.CommandContext(ctx, path, "--noflush", "--wait", "5")
	restore.Stdin = strings.NewReader(r.Text)
	output, err := restore.CombinedOutput()
	if err != nil && restore.ProcessState.ExitCode() < 0 { // it never started, or a signal ended it
		return fmt.Errorf("%s did not finish: %w", filepath.Base(path), err)
	}
	if err != nil {
		return fmt.Errorf("%s failed (%w): %s: the kernel needs the module for that match or target, such as xt_TPROXY, xt_socket, xt_NFQUEUE or, for a gateway, ipt_rpfilter and xt_connlabel",
			filepath.Base(path), err, strings.Join(strings.Fields(string(output)), " "))
	}
	return nil
}

func (r Ruleset) tables() (*iptables.IPTables, error) {
	path, err := r.program("")
	if err != nil {
		return nil, err
	}
	family := iptables.ProtocolIPv4
	if r.IPv6 {
		family = iptables.ProtocolIPv6
	}
	return iptables.New(iptables.Path(path), iptables.IPFamily(family), iptables.Timeout(5))
}

// Verify checks that the calling thread's network namespace has each of the rules.
func (r Ruleset) Verify() error {
	tables, err := r.tables()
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

package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"postern/rules/internal/syntax"
)

// Input is what a policy is made from.
type Input struct {
	// Paths holds files, folders of *.hcl files, and presets as preset:NAME.
	Paths []string
	// Allow holds further allow rules, written [protocol://]destination[:ports].
	Allow []string
	// Scope, unless empty, holds the CIDRs outside which no allow rule matches.
	Scope []string
	// Learn lets public destinations through that no rule matches.
	Learn bool
	// Ask holds for an operator the TCP flows that no rule decides.
	Ask bool
	// Texts holds further files that are not on disk, by name.
	Texts map[string][]byte
}

// Load reads and compiles a policy. The error for a path that cannot be read
// wraps an *fs.PathError; any other lists mistakes, each with its place and fix.
func Load(in Input) (*Policy, error) {
	g, err := gather(new(syntax.Reader), in.Paths, in.Texts)
	if err != nil {
		return nil, err
	}
	d := &decoder{Reader: g.Reader, defined: map[string]hcl.Range{}, policy: &Policy{
		parts: g.outline(), clients: clients{names: map[[6]byte]string{}, owners: map[netip.Addr][6]byte{}}, tools: tools{switches: map[string][]killSwitch{}},
	}}
	if d.Err() == nil {
		d.files(d.combine(g.parts))
	}
	if err := d.Err(); err != nil {
		return nil, err
	}

	for _, target := range slices.Compact(slices.Sorted(slices.Values(in.Allow))) {
		r, err := parseAllow(strings.TrimSpace(target))
		if err != nil {
			return nil, fmt.Errorf("--allow: %w", err)
		}
		d.drafts = append(d.drafts, r)
	}
	if in.Ask {
		d.drafts = append(d.drafts, askingEverything()...)
	}
	var scope []netip.Prefix
	for _, text := range in.Scope {
		prefix, err := parsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("--scope: %w", err)
		}
		scope = append(scope, prefix)
	}
	d.policy.compile(d.drafts, scope)
	if in.Learn {
		d.policy.startLearning()
	}
	return d.policy, nil
}

package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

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

func newDecoder(g *gatherer) *decoder {
	d := &decoder{Reader: g.Reader, defined: map[string]hcl.Range{}, digest: sha256.New(), policy: &Policy{
		parts: g.outline(), tools: tools{switches: map[string][]killSwitch{}},
		clients: clients{byName: map[string]int{}, byMAC: map[[6]byte]int{}, byAddress: map[netip.Addr]int{}},
	}}
	d.lists.names, d.lists.cidrs = map[string]*nameList{}, map[string][]netip.Prefix{}
	for _, p := range g.parts {
		fmt.Fprintf(d.digest, "%d\n%s", len(p.Text), p.Text)
	}
	return d
}

// hash stands for the text of all the policy's files and lists, and for the flags that add to them.
func (d *decoder) hash(in Input) string {
	fmt.Fprintf(d.digest, "\n%q %q %t %t", in.Allow, in.Scope, in.Learn, in.Ask)
	return hex.EncodeToString(d.digest.Sum(nil))
}

// Load reads and compiles a policy. The error for a path that cannot be read
// wraps an *fs.PathError; any other lists mistakes, each with its place and fix.
func Load(in Input) (*Policy, error) {
	g, err := gather(new(syntax.Reader), in.Paths, in.Texts)
	if err != nil {
		return nil, err
	}
	d := newDecoder(g)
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
	d.policy.indexGivers()
	d.policy.facts.now, d.policy.parts.Hash = time.Now().Unix(), d.hash(in)
	if in.Learn {
		d.policy.startLearning()
	}
	return d.policy, nil
}

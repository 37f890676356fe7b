package toolguard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go4.org/netipx"

	"postern/internal/judge"
	"postern/internal/lang/tooling"
	"postern/internal/plain"
	"postern/internal/reason"
	"postern/rules"
)

// checkPlaces holds addresses and URLs to the scope, and paths to the tool's folders.
func (g Guard) checkPlaces(ctx context.Context, v values) *Refusal {
	for _, p := range g.Tool.Params {
		entries := v[p.Name]
		if p.Type == tooling.Address || p.Type == tooling.URL {
			entries = v.of(p) // --scope narrows a default too
		}
		for _, text := range entries {
			var refusal *Refusal
			switch p.Type {
			case tooling.Address:
				refusal = g.checkAddress(ctx, text)
			case tooling.URL:
				refusal = g.checkURL(ctx, text)
			case tooling.Path:
				refusal = g.checkPath(text)
			case tooling.List:
				refusal = g.checkEntry(ctx, text)
			}
			if refusal != nil {
				refusal.Param, refusal.Value = p.Name, text
				return refusal
			}
		}
	}
	return nil
}

func badValue(why string) *Refusal { return &Refusal{Reason: reason.BadValue, Why: why} }

func (g Guard) checkAddress(ctx context.Context, text string) *Refusal {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return g.checkScope(prefix.Masked())
	}
	name, a, _ := rules.ParseHost(text)
	switch {
	case a.String() == text:
		return g.checkScope(netip.PrefixFrom(a, a.BitLen()))
	case name.IsValid() && name.String() == text && g.Policy.Zone(name) != nil:
		return g.checkName(ctx, name)
	}
	return badValue("it must be one IP address, one CIDR, or a name in one of the policy's zones")
}

func (g Guard) checkScope(prefixes ...netip.Prefix) *Refusal {
	scope := g.Policy.Scope()
	if scope == nil {
		return nil
	}
	var builder netipx.IPSetBuilder
	for _, prefix := range scope {
		builder.AddPrefix(prefix)
	}
	if set, err := builder.IPSet(); err == nil && !slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return !set.ContainsPrefix(p) }) {
		return nil
	}
	if len(scope) == 0 {
		return &Refusal{Reason: rules.ReasonOutOfScope, Why: "the tool's scope and the session's have no address in common"}
	}
	return &Refusal{Reason: rules.ReasonOutOfScope, Why: "it is not wholly inside the scope, which is " + showScope(scope)}
}

func showScope(scope []netip.Prefix) string {
	return plain.Clip(strings.Trim(fmt.Sprint(scope), "[]"), 200)
}

// checkName spares the tool a refusal at the gate, which judges the address that it really gets.
func (g Guard) checkName(ctx context.Context, name rules.Name) *Refusal {
	if g.Policy.Scope() == nil {
		return nil
	}
	if (judge.Judge{Policy: g.Policy}).Ask(judge.Question{Way: judge.Lookup, Name: name}).Verdict != rules.Allow {
		return &Refusal{Reason: rules.ReasonOutOfScope, Why: "this tool may not look that name up"}
	}
	addresses, err := g.Resolve(ctx, name)
	if err != nil || len(addresses) == 0 {
		return &Refusal{Reason: rules.ReasonOutOfScope, Why: "the name leads to no address that this tool may use"}
	}
	var prefixes []netip.Prefix
	for _, a := range addresses {
		prefixes = append(prefixes, netip.PrefixFrom(a, a.BitLen()))
	}
	return g.checkScope(prefixes...)
}

func (g Guard) checkURL(ctx context.Context, text string) *Refusal {
	u, err := url.Parse(text)
	// Parsers disagree on where the host is in a URL with a user or a backslash.
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || strings.ContainsAny(text, "\\ ") {
		return badValue("it must be an http or https URL, with no user, space or backslash")
	}
	return g.checkHost(ctx, u.Hostname())
}

func (g Guard) checkHost(ctx context.Context, host string) *Refusal {
	name, a, err := rules.ParseHost(host)
	switch {
	case err != nil:
		return badValue("its host is neither a name nor an address in the usual form")
	case a.IsValid():
		return g.checkScope(netip.PrefixFrom(a, a.BitLen()))
	}
	return g.checkName(ctx, name)
}

var (
	embeddedURL = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)[a-z][a-z0-9+.-]*://\S*`)
	})
	// embeddedRange also takes nmap's octet ranges, which no CIDR expresses.
	embeddedRange = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`[\d*][\d*,-]*(?:\.[\d*,-]+){3,}(?:/\d+)?|[[:xdigit:]]*:[[:xdigit:]]*:[[:xdigit:]:.]*(?:/\d+)?`)
	})
)

// checkEntry finds the targets in a list, where a second one could ride along with the flags.
func (g Guard) checkEntry(ctx context.Context, text string) *Refusal {
	if g.Policy.Scope() == nil || g.Tool.Rules == nil && g.Tool.Scope == nil {
		return nil
	}
	for _, found := range embeddedURL().FindAllString(text, -1) {
		u, err := url.Parse(found)
		if err != nil {
			return badValue("it holds a URL that cannot be read")
		}
		if refusal := g.checkHost(ctx, u.Hostname()); refusal != nil {
			return refusal
		}
	}
	for _, found := range embeddedRange().FindAllString(embeddedURL().ReplaceAllString(text, " "), -1) {
		for piece := range strings.SplitSeq(found, ",") {
			prefix, err := netip.ParsePrefix(piece)
			if _, a, _ := rules.ParseHost(piece); a.IsValid() {
				prefix, err = netip.PrefixFrom(a, a.BitLen()), nil
			}
			// A time, a hardware address and an object identifier look similar.
			if err != nil && strings.Count(found, ".") != 3 {
				continue
			}
			if err != nil {
				return badValue("it holds a range of addresses that is not a CIDR")
			}
			if refusal := g.checkScope(prefix.Masked()); refusal != nil {
				return refusal
			}
		}
	}
	return nil
}

func (g Guard) checkPath(text string) *Refusal {
	target, err := filepath.Abs(text)
	if text == "" || err != nil || slices.Contains(strings.Split(text, "/"), "..") {
		return badValue("it must be a path with no .. in it")
	}
	for _, folder := range slices.Concat([]string{"."}, g.Tool.Read, g.Tool.Write) {
		if rest, found := strings.CutPrefix(folder, "~"); found {
			folder = os.Getenv("HOME") + rest
		}
		folder, err = filepath.Abs(folder)
		if err == nil && inside(folder, target) {
			return nil
		}
	}
	return &Refusal{Reason: rules.ReasonOutOfScope, Why: "it leads outside the working directory and the tool's own paths"}
}

// inside follows links. The target need not exist yet.
func inside(folder, target string) bool {
	relative, err := filepath.Rel(folder, target)
	if err != nil || relative == "." || !filepath.IsLocal(relative) {
		return relative == "."
	}
	root, err := os.OpenRoot(folder)
	if err == nil {
		defer root.Close()
		_, err = root.Stat(relative)
	}
	return err == nil || errors.Is(err, fs.ErrNotExist)
}

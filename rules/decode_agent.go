package rules

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"postern/internal/lang/signature"
	"postern/internal/lang/tooling"
	"postern/rules/internal/syntax"
)

func (d *decoder) agent(b block) {
	a := &d.policy.tools.config.Agent
	d.attributes(b, attributes{
		"model":          func(v syntax.Value) { a.Model = d.text(v) },
		"model_digest":   func(v syntax.Value) { a.ModelDigest, _ = syntax.One(d.Reader, v, parseDigest) },
		"max_steps":      func(v syntax.Value) { a.MaxSteps = int(d.count(v, 1, 10_000)) },
		"context_tokens": func(v syntax.Value) { a.ContextTokens = int(d.count(v, 256, 1<<24)) },
		"instructions":   func(v syntax.Value) { a.Instructions = d.text(v) },
	})
}

func parseDigest(text string) (string, error) {
	digest := strings.TrimPrefix(strings.ToLower(text), "sha256:")
	if !regexp.MustCompile(`^[0-9a-f]{12,64}$`).MatchString(digest) {
		return "", syntax.Wrong(text, "is not a model's digest", "write 12 to 64 hex digits: ollama list shows the first 12 as the ID")
	}
	return digest, nil
}

func (d *decoder) knowledge(b block) {
	k := &tooling.Knowledge{MaxResults: 5}
	name, description := "search_knowledge", "Search the read-only reference notes."
	var maxCalls int64
	d.attributes(b, attributes{
		"snapshot":    func(v syntax.Value) { k.Snapshot = d.relativePath(v) },
		"public_keys": func(v syntax.Value) { k.PublicKeys = syntax.Some(d.Reader, v, parsePublicKey) },
		"tool":        func(v syntax.Value) { name = d.text(v) },
		"description": func(v syntax.Value) { description = d.text(v) },
		"max_results": func(v syntax.Value) { k.MaxResults = int(d.count(v, 1, 50)) },
		"max_calls":   func(v syntax.Value) { maxCalls = d.count(v, 1, maxCount) },
	})
	if !b.has("snapshot") || !b.has("public_keys") {
		d.Report(b.DefRange(), "this block needs snapshot and public_keys", "postern-agent knowledge keygen prints the key, and knowledge build makes the snapshot")
	}
	k.Tool = d.newTool(name, b.DefRange())
	k.Tool.Description, k.Tool.MaxCalls, k.Tool.MaxOutput = description, maxCalls, 128<<10
	k.Tool.Params = []*tooling.Param{{Name: "query", Type: tooling.String, Description: "A few plain words.", MaxLength: 1000}}
	d.policy.tools.config.Knowledge = k
}

func parsePublicKey(text string) (string, error) {
	const size = 2 + 8 + 32 // algorithm, identifier, key
	if key, _ := base64.StdEncoding.DecodeString(text); len(key) != size || string(key[:2]) != "Ed" {
		return "", syntax.Mistake{Cause: "this is not a minisign public key", Fix: "paste the line of the .pub file that begins with RW"}
	}
	return text, nil
}

func (d *decoder) signature(b block) {
	name := b.label
	if name == "" || !d.unique(fmt.Sprintf("signature named %q", name), b.DefRange(), "merge the two, or rename one") {
		return
	}
	s := signature.Signature{Name: name}
	d.attributes(b, attributes{
		"pattern": func(v syntax.Value) {
			s.Pattern = d.pattern(v, "", "")
			if s.Pattern != nil && s.Pattern.MatchString("") {
				d.Report(v.Range, "this pattern matches any text", "make it need at least one character")
			}
		},
		"action": func(v syntax.Value) {
			action, _ := syntax.One(d.Reader, v, parseChoice("an action", "deny", "kill", "off"))
			s.Action = map[string]signature.Action{"kill": signature.Kill, "off": signature.Off}[action]
		},
	})
	builtIn := signature.BuiltInNames()
	switch pattern := b.Body.Attributes["pattern"]; {
	case pattern == nil && !slices.Contains(builtIn, name):
		d.Report(b.DefRange(), "this signature has no pattern, and is not built in", syntax.Suggest(name, builtIn, "add pattern, or name one of "+strings.Join(builtIn, ", ")))
	case pattern != nil && slices.Contains(builtIn, name):
		d.Report(pattern.NameRange, "a built-in signature keeps its own pattern", "give this one another name")
	}
	d.policy.tools.config.Signatures = append(d.policy.tools.config.Signatures, s)
}

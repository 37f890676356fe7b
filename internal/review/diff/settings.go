package diff

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"postern/internal/lang/outline"
	"postern/internal/lang/schema"
)

// Effect is what a change to a setting does to access.
type Effect uint8

// The effects. The zero Effect is no change of meaning.
const (
	Neutral Effect = iota + 1
	Narrower
	// Unproven is a change that may widen, and so counts as one that does.
	Unproven
	Wider
)

// Widens reports whether the effect must fail a review.
func (e Effect) Widens() bool { return e >= Unproven }

func (e Effect) String() string {
	return [...]string{"", "neutral", "narrower", "unproven", "wider"}[e]
}

// MarshalText gives the effect's code.
func (e Effect) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// Setting is a change outside the rules. Its values hold no password.
type Setting struct {
	Name   string `json:"name"`
	Effect Effect `json:"effect"`
	// Removed and Added hold the values that only the old policy has, and only the new.
	Removed  []string `json:"removed,omitempty"`
	Added    []string `json:"added,omitempty"`
	Note     string   `json:"note,omitempty"`
	Position string   `json:"position,omitempty"`
}

// block is a block's settings, each in one spelling. What was left out is nil.
type block struct {
	// shape is the types that lead to it, as in tool.param, and parent the name of the block around it.
	shape, parent string
	place         outline.Place
	values        map[string][]string
	places        map[string]outline.Place
}

// blocks is keyed by name, as in `tool "scan" param "target"`.
type blocks map[string]*block

// at finds or makes the block that some types and labels lead to.
func (all blocks) at(path ...string) *block {
	var name string
	b, described := new(block), schema.Policy
	for len(path) > 0 {
		kind, parent := path[0], name
		name, path = strings.TrimSpace(name+" "+kind), path[1:]
		described = described.Block(kind)
		if len(path) > 0 && described != nil && described.Form != schema.Single {
			label := path[0]
			path = path[1:]
			if kind == "zone" {
				label = canonicalName(label)
			}
			name += fmt.Sprintf(" %q", label)
		}
		if all[name] == nil {
			all[name] = &block{shape: strings.TrimPrefix(b.shape+"."+kind, "."), parent: parent, values: map[string][]string{}, places: map[string]outline.Place{}}
		}
		b = all[name]
	}
	return b
}

func readBlocks(s side) blocks {
	all := blocks{}
	for _, shape := range containers {
		all.at(shape)
	}
	for _, setting := range s.outline.Settings {
		b := all.at(setting.Block...)
		if setting.Attribute == "" {
			b.place = setting.Place
			continue
		}
		values := append([]string{}, setting.Values...)
		if spell := attributeOf(b.shape, setting.Attribute).spell; spell != nil {
			for i, text := range values {
				values[i] = spell(trim(text))
			}
		}
		b.values[setting.Attribute], b.places[setting.Attribute] = values, setting.Place
	}
	all.addCompiled(s)
	return all
}

func compareSettings(sides [2]side, own []netip.Addr, work *budget) []Setting {
	before, after := readBlocks(sides[0]), readBlocks(sides[1])
	matchRenamed(before, after)
	var changes []Setting
	for _, name := range keysOfEither(before, after) {
		was, is := before[name], after[name]
		known := cmp.Or(is, was)
		judgeBlock := blockJudgeOf(known.shape)
		if parent := known.parent; parent != "" && (before[parent] == nil || after[parent] == nil) && blockJudgeOf(cmp.Or(before[parent], after[parent]).shape) != nil {
			continue // it comes or goes with the block around it
		}
		if (was == nil || is == nil) && judgeBlock != nil {
			effect, note := judgeBlock(cmp.Or(is, was), name, is != nil, sides[1])
			changes = append(changes, Setting{Name: name, Effect: effect, Note: note, Position: position(known.place)})
			continue
		}
		changes = append(changes, compareBlock(name, cmp.Or(was, new(block)), cmp.Or(is, new(block)))...)
	}
	return slices.Concat(withoutRepeats(changes), compareTools(sides, own, work), compareHostPorts(sides, work), compareTimeouts(sides))
}

func compareBlock(name string, was, is *block) (changes []Setting) {
	shape := cmp.Or(is.shape, was.shape)
	for _, key := range keysOfEither(was.values, is.values) {
		a, edit := attributeOf(shape, key), edit{was.values[key], is.values[key], was, is}
		if a.judge == nil || (edit.before == nil) == (edit.after == nil) && slices.Equal(edit.before, edit.after) {
			continue
		}
		change := Setting{Name: name + " " + key, Effect: a.judge(edit), Position: position(cmp.Or(is.places[key], is.place, was.places[key]))}
		change.Removed, change.Added = without(edit.before, edit.after), without(edit.after, edit.before)
		switch {
		case change.Effect == 0:
			continue
		case a.private:
			change.Removed, change.Added, change.Note = nil, nil, "changed; the value may hold a credential, and is not shown"
		case change.Removed == nil && change.Added == nil:
			change.Removed, change.Added = []string{quoted(edit.before)}, []string{quoted(edit.after)}
		case edit.before == nil:
			change.Note = "was not set"
		case edit.after == nil:
			change.Note = "is no longer set"
		}
		change.Removed, change.Added = withoutPasswords(change.Removed), withoutPasswords(change.Added)
		changes = append(changes, change)
	}
	return changes
}

// withoutRepeats drops what is said of a tool's kill switch if the same is said of the policy's.
func withoutRepeats(changes []Setting) []Setting {
	said := map[string]bool{}
	key := func(c Setting) string {
		return fmt.Sprint(c.Name[strings.LastIndexByte(c.Name, '(')+1:], c.Removed, c.Added)
	}
	for _, c := range changes {
		if strings.HasPrefix(c.Name, "kill_switch (") {
			said[key(c)] = true
		}
	}
	return slices.DeleteFunc(changes, func(c Setting) bool { return strings.HasPrefix(c.Name, "tool ") && said[key(c)] })
}

// matchRenamed forgets the blocks that differ only in a label which means nothing.
func matchRenamed(before, after blocks) {
	gone := map[string][]string{}
	content := func(b *block) string { return fmt.Sprintf("%s %q", b.shape, b.values) }
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if b := before[name]; after[name] == nil && slices.Contains(renameable, b.shape[strings.LastIndexByte(b.shape, '.')+1:]) {
			gone[content(b)] = append(gone[content(b)], name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if key := content(after[name]); before[name] == nil && len(gone[key]) > 0 {
			delete(after, name)
			delete(before, gone[key][0])
			gone[key] = gone[key][1:]
		}
	}
}

func keysOfEither[V *block | []string](a, b map[string]V) []string {
	return sortedSet(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))
}

func without(values, others []string) (rest []string) {
	taken := map[string]bool{}
	for _, v := range others {
		taken[v] = true
	}
	for _, v := range values {
		if !taken[v] {
			taken[v], rest = true, append(rest, v)
		}
	}
	return rest
}

func withoutPasswords(values []string) []string {
	for i, v := range values {
		if strings.Contains(v, "@") {
			values[i] = regexp.MustCompile(`(?s)://.*@`).ReplaceAllString(v, "://***@")
		}
	}
	return values
}

func position(p outline.Place) string {
	if p.File == "" {
		return ""
	}
	return p.String()
}

func quoted(words []string) string { return fmt.Sprintf("%q", words) }

func trim(text string) string { return strings.TrimSpace(text) }

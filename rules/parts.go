package rules

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"postern/internal/lang/outline"
	"postern/internal/lang/preset"
	"postern/internal/plain"
	"postern/rules/internal/syntax"
)

const (
	// maxBytes bounds all the files of a policy together.
	maxBytes = 8 << 20
	maxFiles = 10_000
)

var errTooLarge = fmt.Errorf("the policy is larger than %d MiB or %d files: use wildcards and wider CIDRs", maxBytes>>20, maxFiles)

// part is one file of a policy, or a preset.
type part struct {
	outline.Source
	// body is nil if it has mistakes of syntax, and info if it is not on disk.
	body *hclsyntax.Body
	info fs.FileInfo
	// named says that the caller gave it, and not only an include.
	named bool
	// via is the entry of its include that is being followed.
	via *syntax.Value
}

// gatherer finds and parses the parts of a policy. It takes each once, however often it is reached.
type gatherer struct {
	*syntax.Reader
	parts   []*part
	folders []string
	size    int
}

// gather returns the error for a path that cannot be read. Mistakes in what it reads go to the reader.
func gather(r *syntax.Reader, paths []string, texts map[string][]byte) (*gatherer, error) {
	g := &gatherer{Reader: r}
	for _, path := range paths {
		if err := g.path(path, nil); errors.Is(err, errTooLarge) {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("cannot read the policy: %w", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		if err := g.add(&part{Source: outline.Source{Path: name, Text: texts[name]}, named: true}); err != nil {
			return nil, err
		}
	}
	// Presets come last, since they give way to the user's own settings.
	rank := func(p *part) string {
		if preset.Named(p.Path) {
			return p.Path
		}
		return ""
	}
	slices.SortStableFunc(g.parts, func(a, b *part) int { return strings.Compare(rank(a), rank(b)) })
	return g, nil
}

// path takes in a file, a folder or a preset. from is the entry that includes it, if one does.
func (g *gatherer) path(path string, from *syntax.Value) error {
	if preset.Named(path) {
		text, err := preset.Text(path)
		path = preset.Path(path)
		if err != nil || slices.ContainsFunc(g.parts, func(p *part) bool { return p.Path == path }) {
			return err
		}
		return g.add(&part{Source: outline.Source{Path: path, Text: text}, named: true})
	}
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return g.file(path, from, true)
	}
	members, err := policyFiles(path)
	if err == nil && members == nil {
		err = &fs.PathError{Op: "read", Path: path, Err: errors.New("this folder has no *.hcl file")}
	}
	g.folders = append(g.folders, path)
	for i := 0; err == nil && i < len(members); i++ {
		err = g.file(members[i], from, false)
	}
	return err
}

// file takes in one file. One that is reached through its folder may be among those that led there.
func (g *gatherer) file(path string, from *syntax.Value, alone bool) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if known := g.find(info); known != nil {
		known.named = known.named || from == nil
		if known.via != nil && alone {
			g.Report(from.Range, fmt.Sprintf("%s leads back to itself from here, by its include at %s", known.Path, syntax.Position(known.via.Range)), "remove one of the two entries")
		}
		return nil
	}
	if from != nil && !info.Mode().IsRegular() {
		return errors.New("it is not a file")
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(plain.Reader(file), int64(maxBytes-g.size+1)))
	if err != nil {
		return err
	}
	return g.add(&part{Source: outline.Source{Path: path, Text: text}, info: info, named: from == nil})
}

func (g *gatherer) find(info fs.FileInfo) *part {
	if i := slices.IndexFunc(g.parts, func(p *part) bool { return os.SameFile(info, p.info) }); i >= 0 {
		return g.parts[i]
	}
	return nil
}

// add parses a part, and follows its include.
func (g *gatherer) add(p *part) error {
	g.size += len(p.Text)
	if g.size > maxBytes || len(g.parts) == maxFiles {
		return fmt.Errorf("%s: %w", p.Path, errTooLarge)
	}
	p.body, g.parts = g.Parse(p.Path, p.Text), append(g.parts, p)
	if p.body == nil || p.body.Attributes["include"] == nil {
		return nil
	}
	list := p.body.Attributes["include"].Expr
	if list.Variables() != nil {
		g.Report(list.Range(), "include is read before any local", `write the paths out, in quotes: ["base.hcl"]`)
		return nil
	}
	entries := g.Evaluate(list)
	g.Expect(entries, syntax.List)
	defer func() { p.via = nil }()
	for _, entry := range entries.Items {
		p.via = &entry
		path, ok := syntax.One(g.Reader, entry, func(text string) (string, error) { return includedPath(p.Path, text) })
		if !ok {
			continue
		}
		if err := g.path(path, &entry); errors.Is(err, errTooLarge) {
			return err
		} else if err != nil {
			g.Report(entry.Range, "this cannot be included: "+err.Error(), "name a preset, or a file or a folder relative to this file")
		}
	}
	return nil
}

func includedPath(by, text string) (string, error) {
	home, noHome := os.UserHomeDir()
	switch _, err := parsePath(text); {
	case err != nil:
		return "", err
	case strings.Contains(text, "://"):
		return "", syntax.Wrong(text, "is a URL, and postern fetches nothing", "save the file, and name its path")
	case preset.Named(text), filepath.IsAbs(text):
		return text, nil
	case text[0] == '~':
		return home + text[1:], noHome
	}
	// A file that is reached by a link belongs with the files beside its target.
	if info, err := os.Lstat(by); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		if target, err := filepath.EvalSymlinks(by); err == nil {
			by = target
		}
	}
	return filepath.Join(filepath.Dir(by), text), nil
}

// visible leaves out the names that begin with a dot, which are editors' lock files and macOS's resource forks.
func visible(folder string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(folder)
	return slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return entry.Name()[0] == '.' }), err
}

func policyFiles(folder string) (files []string, err error) {
	entries, err := visible(folder)
	for _, entry := range entries {
		if strings.EqualFold(filepath.Ext(entry.Name()), ".hcl") {
			files = append(files, filepath.Join(folder, entry.Name()))
		}
	}
	return files, err
}

// maxSearched bounds the search for files that are not read, since a policy's folder may be a whole project's.
const maxSearched = 256

// unread lists the folders below the policy's that hold a *.hcl file which is no part of it.
func (g *gatherer) unread() (found []string) {
	isUnread := func(file string) bool {
		info, err := os.Stat(file)
		return err == nil && g.find(info) == nil
	}
	queue := slices.Clone(g.folders)
	for i := 0; i < min(len(queue), len(g.folders)+maxSearched); i++ {
		entries, _ := visible(queue[i]) // what cannot be listed is not a folder, or not the user's
		for _, entry := range entries {
			if below := filepath.Join(queue[i], entry.Name()); !entry.Type().IsRegular() && !slices.Contains(queue, below) {
				queue = append(queue, below)
			}
		}
		if files, _ := policyFiles(queue[i]); slices.ContainsFunc(files, isUnread) {
			found = append(found, queue[i])
		}
	}
	return found
}

// outline says what the policy is made of.
func (g *gatherer) outline() (o outline.Parts) {
	o.Folders, o.Unread = g.folders, g.unread()
	for _, p := range g.parts {
		if p.info != nil {
			o.Files = append(o.Files, p.Path)
		}
		if p.info != nil || preset.Named(p.Path) {
			o.All = append(o.All, p.Path)
		}
		if p.named || p.body == nil {
			continue
		}
		if include := p.body.Attributes["include"]; include != nil {
			o.Powers = append(o.Powers, outline.Power{Word: "include", Place: syntax.Place(include.NameRange)})
		}
		for _, b := range p.body.Blocks {
			if !syntax.IsRule(b.Type) && b.Type != "test" && b.Type != "locals" {
				o.Powers = append(o.Powers, outline.Power{Word: b.Type, Place: syntax.Place(b.TypeRange)})
			}
		}
	}
	return o
}

// Parts says what the policy is made of. Its type is internal, and no promise.
func (p *Policy) Parts() *outline.Parts { return &p.parts }

// Sources reads a file or a folder of them, and what they include, within Load's limits, and checks
// only their syntax. Its errors are those of Load. Its type is internal, and no promise.
func Sources(path string) (sources []outline.Source, parts *outline.Parts, err error) {
	g, err := gather(new(syntax.Reader), []string{path}, nil)
	if err != nil {
		return nil, nil, err
	}
	for _, p := range g.parts {
		if p.info != nil {
			sources = append(sources, p.Source)
		}
		if p.body != nil {
			for range g.Blocks(p.body) { //nolint:revive // going through them is what parses them
			}
		}
	}
	return sources, new(g.outline()), g.Err()
}

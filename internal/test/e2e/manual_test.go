package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"postern/rules"
)

const repositoryRoot = "../../../"

// page is what can be checked in one Markdown file.
type page struct {
	name           string
	anchors, links []string
	// spans holds the code in running text, and blocks the fenced code by its language.
	spans  []string
	blocks map[string][]string
}

func manual(t *testing.T) (pages []page) {
	top, _ := filepath.Glob(repositoryRoot + "*.md")
	docs, _ := filepath.Glob(repositoryRoot + "docs/*.md")
	if len(top) == 0 || len(docs) == 0 {
		t.Fatal("the manual was not found")
	}
	for _, path := range append(top, docs...) {
		pages = append(pages, readPage(t, strings.TrimPrefix(path, repositoryRoot)))
	}
	return pages
}

func readPage(t *testing.T, name string) page {
	source, err := os.ReadFile(repositoryRoot + name)
	check(t, err)
	p := page{name: name, blocks: map[string][]string{}}
	tree := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	check(t, ast.Walk(tree, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Heading:
			p.anchors = append(p.anchors, anchor(string(node.Lines().Value(source))))
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.CodeSpan:
			var span []byte
			for line := node.FirstChild(); line != nil; line = line.NextSibling() {
				span = append(span, line.(*ast.Text).Value(source)...)
			}
			p.spans = append(p.spans, strings.ReplaceAll(string(span), "\n", " "))
		case *ast.FencedCodeBlock:
			language := string(node.Language(source))
			p.blocks[language] = append(p.blocks[language], string(node.Lines().Value(source)))
		}
		return ast.WalkContinue, nil
	}))
	return p
}

// anchor spells a heading as GitHub does.
func anchor(heading string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == ' ':
			return '-'
		case unicode.IsLetter(r), unicode.IsDigit(r), r == '-', r == '_':
			return unicode.ToLower(r)
		}
		return -1
	}, heading)
}

// example is a command line of a page, and the lines that the page says it prints.
type example struct {
	line   string
	prints []string
}

func (p page) examples() (examples []example) {
	for _, block := range p.blocks["sh"] {
		for line := range strings.Lines(strings.ReplaceAll(block, "\\\n", "")) {
			examples = append(examples, example{line: strings.TrimSpace(line)})
		}
	}
	for _, block := range p.blocks["console"] {
		for _, exchange := range strings.Split("\n"+strings.ReplaceAll(block, "\\\n", ""), "\n$ ")[1:] {
			lines := strings.Split(strings.TrimSpace(exchange), "\n")
			examples = append(examples, example{lines[0], slices.DeleteFunc(lines[1:], func(line string) bool { return line == "..." })})
		}
	}
	return examples
}

func TestManualsLinksLeadSomewhere(t *testing.T) {
	linked := map[string]bool{}
	for _, p := range manual(t) {
		for _, link := range p.links {
			if strings.Contains(link, "://") {
				continue
			}
			file, fragment, _ := strings.Cut(link, "#")
			target := p.name
			if file != "" {
				target = filepath.Join(filepath.Dir(p.name), file)
				linked[target] = true
			}
			if _, err := os.Stat(repositoryRoot + target); err != nil {
				t.Errorf("%s: %s leads to no file", p.name, link)
			} else if fragment != "" && !slices.Contains(readPage(t, target).anchors, fragment) {
				t.Errorf("%s: %s leads to no heading", p.name, link)
			}
		}
	}
	for _, p := range manual(t) {
		if strings.HasPrefix(p.name, "docs/") && !linked[p.name] {
			t.Errorf("no page links to %s", p.name)
		}
	}
}

// The files in examples/ have their own test, beside the policy commands.
func TestManualsPoliciesLoadAndPassTheirTests(t *testing.T) {
	loaded, tested := 0, 0
	for _, p := range manual(t) {
		for _, block := range p.blocks["hcl"] {
			path := filepath.Join(t.TempDir(), "block.hcl")
			check(t, os.WriteFile(path, []byte(block), 0o600))
			if _, err := rules.Load(rules.Input{Paths: []string{path}}); err != nil {
				t.Errorf("%s: %v", p.name, err)
			}
			if loaded++; strings.Contains("\n"+block, "\ntest \"") {
				tested++
				if output, err := exec.Command(postern, "policy", "test", path).CombinedOutput(); err != nil {
					t.Errorf("%s: %s", p.name, output)
				}
			}
		}
	}
	if loaded == 0 || tested == 0 {
		t.Errorf("%d policies were found, %d of them with tests", loaded, tested)
	}
}

// usage is the flags of every command, such as "postern policy check", as its help lists them.
type usage map[string][]string

func (u usage) explore(t *testing.T, command string) usage {
	words := strings.Fields(command)
	help, err := exec.Command(filepath.Dir(postern)+"/"+words[0], append(words[1:], "--help")...).Output()
	check(t, err)
	u[command] = nil
	for _, flag := range regexp.MustCompile(`(?m)^  (?:-\w,|   ) (--[\w-]+)`).FindAllSubmatch(help, -1) {
		u[command] = append(u[command], string(flag[1]))
	}
	_, list, _ := strings.Cut(string(help), "Available Commands:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	for line := range strings.Lines(list) {
		if name := strings.Fields(line)[0]; name != "help" {
			u.explore(t, command+" "+name)
		}
	}
	return u
}

// verify takes the words from the program's name on.
func (u usage) verify(words []string) error {
	command, flags := words[0], []string{}
	for i := 1; i < len(words) && words[i] != "--"; i++ {
		flag, _, _ := strings.Cut(words[i], "=")
		_, isCommand := u[command+" "+words[i]]
		switch {
		case strings.HasPrefix(flag, "--"):
			flags = append(flags, flag)
		case isCommand:
			command += " " + words[i]
		case u.isGroup(command) && !strings.HasPrefix(words[i-1], "--") && unicode.IsLower(rune(flag[0])):
			return errors.New(command + " has no command " + words[i])
		}
	}
	for _, flag := range flags {
		if !slices.Contains(u[command], flag) {
			return errors.New(command + " has no flag " + flag)
		}
	}
	return nil
}

func (u usage) isGroup(command string) bool {
	for other := range u {
		if strings.HasPrefix(other, command+" ") {
			return true
		}
	}
	return false
}

// invocation finds postern where a shell would run it, up to the end of that command.
var invocation = regexp.MustCompile(`(?:^|sudo |[|;&] |-- /|^\w+=\S* )(postern(?:-agent)? [^|;&#>'"]*)`)

func TestManualNamesRealCommandsAndFlags(t *testing.T) {
	t.Parallel()
	u := usage{}.explore(t, "postern").explore(t, "postern-agent")
	for _, wrong := range []string{"postern walk", "postern policy lint x", "postern run --interface=x", "postern-agent call --masquerade"} {
		equal(t, wrong+" is noticed", u.verify(strings.Fields(wrong)) != nil, true)
	}
	var all strings.Builder
	for _, p := range manual(t) {
		lines := slices.Clone(p.spans)
		for _, e := range p.examples() {
			lines = append(lines, e.line)
		}
		for _, line := range lines {
			all.WriteString(line + " ")
			if strings.HasSuffix(line, " 1") && !strings.Contains(line, "--") { // the first line of a stored format
				continue
			}
			if first, _, _ := strings.Cut(line, " "); u.isGroup("postern " + first) { // as in `ctl reload`
				line = "postern " + line
			}
			for _, found := range invocation.FindAllStringSubmatch(line, -1) {
				if err := u.verify(strings.Fields(found[1])); err != nil {
					t.Errorf("%s: %s: %v", p.name, line, err)
				}
			}
		}
	}
	mentioned := strings.FieldsFunc(all.String(), func(r rune) bool { return r != '-' && !unicode.IsLetter(r) })
	for command, flags := range u {
		for _, word := range append(flags, strings.Fields(command)...) {
			if word != "--help" && !strings.Contains(command, "completion ") && !slices.Contains(mentioned, word) {
				t.Errorf("%s: the manual does not mention %s", command, word)
			}
		}
	}
}

func TestManualsTableOfClientsIsWhatIsTested(t *testing.T) {
	table, err := os.ReadFile(repositoryRoot + "docs/clients.md")
	check(t, err)
	for _, c := range realClients() {
		_, row, _ := strings.Cut(string(table), "\n| "+c.name+" |")
		row, _, _ = strings.Cut(row, "\n")
		contains(t, row, "`"+c.noName+"`", "`"+c.noWay+"`")
	}
}

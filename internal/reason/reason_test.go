package reason

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"postern/rules"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func captured(pattern, text string) (found []rules.Reason) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, rules.Reason(match[1]))
	}
	return found
}

// declared reads the constants of the type Reason from a package's source, since a program cannot list them.
func declared(t *testing.T, folder string) (found []rules.Reason) {
	t.Helper()
	paths, _ := filepath.Glob(folder + "/*.go") // the pattern is sound
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.ValueSpec)
			if !ok || spec.Type == nil || strings.TrimPrefix(types.ExprString(spec.Type), "rules.") != "Reason" {
				continue
			}
			for _, value := range spec.Values {
				code, err := strconv.Unquote(types.ExprString(value))
				if err != nil {
					t.Fatalf("%s: write the value of %s as a plain string", path, spec.Names[0])
				}
				found = append(found, rules.Reason(code))
			}
		}
	}
	return found
}

func listed() (all []rules.Reason) {
	for _, e := range list {
		all = append(all, e.reason)
	}
	return all
}

// agree requires that two places have the same reasons, each once.
func agree(t *testing.T, nameA string, a []rules.Reason, nameB string, b []rules.Reason) {
	t.Helper()
	compare := func(name string, these []rules.Reason, otherName string, others []rules.Reason) {
		t.Helper()
		for i, r := range these {
			if slices.Contains(these[:i], r) {
				t.Errorf("%s is twice in %s", r, name)
			}
			if !slices.Contains(others, r) {
				t.Errorf("%s is in %s, but not in %s", r, name, otherName)
			}
		}
	}
	compare(nameA, a, nameB, b)
	compare(nameB, b, nameA, a)
}

func TestEachConstantIsListedWithASentence(t *testing.T) {
	agree(t, "the list", listed(), "the constants", slices.Concat(declared(t, "."), declared(t, "../../rules")))
	for _, r := range listed() {
		if Sentence(r) == "" {
			t.Errorf("%s has no sentence", r)
		}
	}
}

func TestTheConstantsOfRulesAreThoseReleased(t *testing.T) {
	released := captured(`(?m)^rules\.Reason\w+ postern/rules\.Reason = "(.*)"$`, read(t, "../test/surface/testdata/api.txt"))
	agree(t, "the constants of rules", declared(t, "../../rules"), "the released API", released)
}

func TestTheManualHasTheListedReasons(t *testing.T) {
	_, section, _ := strings.Cut(read(t, "../../docs/audit.md"), "\n## Reasons\n")
	section, _, _ = strings.Cut(section, "\n## ")
	firstCells := regexp.MustCompile(`(?m)^\|[^|]*`).FindAllString(section, -1)
	agree(t, "the list", listed(), "the tables under Reasons in docs/audit.md", captured("`([^`]+)`", strings.Join(firstCells, "")))
}

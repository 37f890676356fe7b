package surface

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestArchitectureNamesEveryPackageAndNoOther(t *testing.T) {
	page, err := os.ReadFile("../../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "\n## Packages\n")
	table, _, _ = strings.Cut(table, "\n## ")
	named, inCode := map[string]bool{}, regexp.MustCompile("`([^`]+)`")
	for _, firstCell := range regexp.MustCompile(`(?m)^\|[^|]*`).FindAllString(table, -1) {
		for _, match := range inCode.FindAllStringSubmatch(firstCell, -1) {
			named["postern/"+match[1]] = true
		}
	}

	// A folder that holds only tests is not part of the design.
	files := list(t, "{{len .GoFiles}}", "postern/...")
	for path, count := range files {
		if count != "0" && !named[path] {
			t.Errorf("the table of packages in docs/architecture.md lacks %s", path)
		}
	}
	for path := range named {
		if files[path] == "" {
			t.Errorf("docs/architecture.md names %s, which is not a package", path)
		}
	}
}

package lint

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/owenrumney/go-sarif/v3/pkg/report/v210/sarif"
)

func write(t testing.TB, source string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a policy #1.hcl")
	if err := os.WriteFile(path, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func check(t testing.TB, path string) *Report {
	t.Helper()
	report, err := Check([]string{path}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// Each part of the file is a policy, in which "# want ID..." marks the lines that have findings.
func TestFindings(t *testing.T) {
	text, err := os.ReadFile("testdata/findings.txt")
	if err != nil {
		t.Fatal(err)
	}
	seen := map[ID]bool{}
	for source := range strings.SplitSeq(string(text), "\n---\n") {
		var want []string
		for i, line := range strings.Split(source, "\n") {
			_, ids, _ := strings.Cut(line, "# want ")
			for id := range strings.FieldsSeq(ids) {
				want = append(want, fmt.Sprint(i+1, " ", id))
			}
		}
		for _, saved := range []string{source, "\uFEFF" + strings.ReplaceAll(source, "\n", "\r\n")} {
			var got []string
			for _, f := range check(t, write(t, saved)).Findings {
				if seen[f.ID] = true; f.Silenced == "" {
					got = append(got, fmt.Sprint(f.Place.Line, " ", f.ID))
				}
			}
			if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
				t.Errorf("%s\ngot %q, want %q", source, got, want)
			}
		}
	}
	manual, err := os.ReadFile("../../../docs/review.md")
	if err != nil {
		t.Fatal(err)
	}
	for id := range summaries {
		if documented := regexp.MustCompile("(?m)^\\| `" + string(id) + "`").Match(manual); !seen[id] || !documented {
			t.Errorf("%s: tested %v, documented %v", id, seen[id], documented)
		}
	}
}

func TestSARIFMeetsTheSchema(t *testing.T) {
	for source, results := range map[string]int{
		``:        0,
		`allow {`: 1,
		"allow \"a\" { domains = [\"*\"] }\nallow \"b\" { cidrs = [\"3.0.0.0/8\"] } # postern:ignore wide-cidr ours": 2,
	} {
		var out bytes.Buffer
		if err := check(t, write(t, source)).WriteSARIF(&out); err != nil {
			t.Fatal(err)
		}
		report, err := sarif.FromBytes(out.Bytes(), sarif.WithStrictValidation())
		if err == nil {
			err = report.Validate()
		}
		if err != nil || len(report.Runs[0].Results) != results {
			t.Fatalf("%v in\n%s", err, &out)
		}
		for i, result := range report.Runs[0].Results {
			uri := *result.Locations[0].PhysicalLocation.ArtifactLocation.URI
			if !strings.HasSuffix(uri, "/a%20policy%20%231.hcl") || len(result.Suppressions) != i || *report.Runs[0].Tool.Driver.Rules[result.RuleIndex].ID != *result.RuleID {
				t.Errorf("result %d is wrong in\n%s", i, &out)
			}
		}
	}
}

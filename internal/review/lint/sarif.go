package lint

import (
	"io"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/owenrumney/go-sarif/v3/pkg/report/v210/sarif"
)

// WriteSARIF writes every finding as SARIF 2.1.0, the silenced ones as suppressed.
func (r *Report) WriteSARIF(w io.Writer) error {
	driver := sarif.NewToolComponent().WithName("postern")
	ids := slices.Sorted(maps.Keys(summaries))
	for _, id := range ids {
		driver.AddRule(sarif.NewReportingDescriptor().WithID(string(id)).
			WithShortDescription(sarif.NewMultiformatMessageString().WithText(summaries[id])).
			WithDefaultConfiguration(sarif.NewReportingConfiguration().WithLevel(string(id.Level()))))
	}
	run := sarif.NewRun().WithTool(sarif.NewTool().WithDriver(driver)).WithColumnKind("unicodeCodePoints")
	// In a message, square brackets make a link and braces a placeholder.
	literal := strings.NewReplacer("[", `\[`, "]", `\]`, "{", "{{", "}", "}}")
	for _, f := range r.Findings {
		file := url.URL{Path: filepath.ToSlash(filepath.Clean(f.Place.File))}
		if filepath.IsAbs(f.Place.File) {
			file.Scheme = "file"
		}
		result := sarif.NewResult().WithRuleID(string(f.ID)).WithRuleIndex(slices.Index(ids, f.ID)).WithLevel(string(f.ID.Level())).
			WithMessage(sarif.NewTextMessage(literal.Replace(f.Message + ". Fix: " + f.Fix))).
			AddLocation(sarif.NewLocation().WithPhysicalLocation(sarif.NewPhysicalLocation().
				WithArtifactLocation(sarif.NewArtifactLocation().WithURI(file.String())).
				WithRegion(sarif.NewRegion().WithStartLine(max(1, int(f.Place.Line))).WithStartColumn(max(1, int(f.Place.Column))))))
		if f.Silenced != "" {
			result.AddSuppression(sarif.NewSuppression().WithKind("inSource").WithJustification(f.Silenced))
		}
		run.Results = append(run.Results, result)
	}
	report := sarif.NewReport()
	report.AddRun(run)
	return report.Write(w)
}

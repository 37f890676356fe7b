package e2e

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// query is PromQL, and a text that names labels of its result.
type query struct{ expr, legend string }

func monitoringQueries(t *testing.T) (queries []query) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	var alerts struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations struct{ Summary string }
			}
		}
	}
	text, err := os.ReadFile("../../../deploy/monitoring/dashboard.json")
	check(t, err)
	check(t, json.Unmarshal(text, &dashboard))
	text, err = os.ReadFile("../../../deploy/monitoring/alerts.yml")
	check(t, err)
	check(t, yaml.Unmarshal(text, &alerts))
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, query{expr: variable.Query})
		}
	}
	for _, panel := range dashboard.Panels {
		queries = append(queries, query{panel.Targets[0].Expr, panel.Targets[0].LegendFormat})
		equal(t, "a panel's queries", len(panel.Targets), 1)
	}
	equal(t, "groups of rules", len(alerts.Groups), 1)
	for _, rule := range alerts.Groups[0].Rules {
		queries = append(queries, query{rule.Expr, rule.Annotations.Summary})
	}
	return queries
}

// unexported lists the metrics, labels and values in a query that no series of a scrape has.
func (q query) unexported(scrape string) (missing []string) {
	all := func(pattern, text string) [][]string {
		return regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
	}
	selectors := all(`\b(postern_\w+|up\b)(\{[^}]*\})?`, q.expr)
	if selectors == nil {
		return []string{"any metric"}
	}
	var wanted []string
	for _, by := range all(`\b(?:by|without|on|ignoring) ?\(([^)]*)\)`, q.expr) {
		for _, label := range all(`\w+`, by[1]) {
			wanted = append(wanted, label[0]+`="`)
		}
	}
	for _, label := range all(`\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`, q.legend) {
		wanted = append(wanted, label[1]+`="`)
	}
	for _, selector := range selectors {
		// Prometheus itself adds up, job and instance.
		series := all(`(?m)^`+selector[1]+`[{ ].*`, scrape+"\nup 1")
		if series == nil {
			missing = append(missing, selector[1])
		}
		parts := slices.Clone(wanted)
		for _, matcher := range all(`(\w+) ?[=!~]+ ?"([^"]*)"`, selector[2]) {
			for value := range strings.SplitSeq(matcher[2], "|") {
				parts = append(parts, matcher[1]+`="`+value+`"`)
			}
		}
		for _, part := range parts {
			if !strings.HasPrefix(part, "instance=") && !strings.HasPrefix(part, "job=") &&
				!slices.ContainsFunc(series, func(s []string) bool { return strings.Contains(s[0], "{"+part) || strings.Contains(s[0], ","+part) }) {
				missing = append(missing, part)
			}
		}
	}
	return missing
}

func TestMonitoringUsesOnlyWhatIsExported(t *testing.T) {
	l := newLab(t)
	l.web("10.10.11.5:80")
	l.serveWith(l.policy(`allow "lab" { cidrs = ["10.10.11.5"] }
		kill "vault" { cidrs = ["10.10.0.10"] }`), "--listen-proxy=127.0.0.1:3128", "--metrics=127.0.0.1:9100")
	l.bare("curl -sp -x 127.0.0.1:3128 10.10.11.5 10.10.11.9 10.10.0.10")
	l.awaitRecord("reason=closed")
	scrape := l.bare("curl -sf 127.0.0.1:9100/metrics").exits(0).stdout.String()
	queries := monitoringQueries(t)
	equal(t, "there are queries", len(queries) > 20, true)
	for _, q := range queries {
		if missing := q.unexported(scrape); missing != nil {
			t.Errorf("%s uses %q, which postern does not export", q.expr, missing)
		}
	}
	wrong := query{`sum by (rule) (postern_decisions_total{verdict=~"deny|drop"}) / postern_flow`, "{{name}}"}
	contains(t, strings.Join(wrong.unexported(scrape), " "), `rule="`, `name="`, `verdict="drop"`, "postern_flow")
}

// Command scoreboard reads the output of the benchmarks, and sets each figure beside its
// target: as a table on standard output, and as a plot in the file that it is given.
package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// row is a target for one metric of one benchmark. With most, a smaller figure is the better one.
type row struct {
	work, benchmark, metric string
	target                  float64
	most                    bool
}

var rows = []row{
	{"time to run true", "StartUp", "x-srt", 0.1, true},
	{"git clone under run", "Installs/git", "x-none", 1.05, true},
	{"pip install under run", "Installs/pip", "x-none", 1.05, true},
	{"npm ci under run", "Installs/npm", "x-none", 1.05, true},
	{"git clone, inspected", "Installs/git", "x-none-inspected", 1.1, true},
	{"pip install, inspected", "Installs/pip", "x-none-inspected", 1.1, true},
	{"npm ci, inspected", "Installs/npm", "x-none-inspected", 1.1, true},
	{"cost of a lookup at a gateway", "GatewayLookups", "x-listener-cpu", 1.5, true},
	{"cached lookups under run", "LookupsUnderRun", "x-unlogged-dnsmasq", 1, false},
	{"cached lookups, --listen-dns", "Lookups", "x-unbound", 1, false},
	{"cached lookups, --listen-dns", "Lookups", "x-dnsmasq", 1, false},
	{"loading 100,000 rules", "TenfoldRules", "peak-MiB", 250, true},
	{"bulk under run", "BulkUnderRun", "x-none", 0.75, false},
	{"bulk forwarded by serve", "Forwarding", "x-routing", 0.93, false},
	{"bulk through a tunnel", "BulkTunnel", "x-haproxy", 0.95, false},
	{"new CONNECT tunnels", "Tunnels", "x-squid", 1.4, false},
	{"new transparent flows", "TransparentFlows", "x-squid", 1.3, false},
	{"keep-alive requests", "Requests", "x-squid", 2, false},
	{"inspected requests", "InspectedRequests", "x-squid", 1.5, false},
	{"memory of an idle tunnel", "IdleTunnels", "postern-KiB/tunnel", 16, true},
	{"descriptors of an idle tunnel", "IdleTunnels", "postern-descriptors/tunnel", 2, true},
	{"a decision, in 2 rules", "Decide/entries-per-rule=50000", "x-10-entries", 2, true},
	{"a decision, in 100,000 rules", "Decide/entries-per-rule=1", "x-10-entries", 2, true},
	{"kill to last byte, run", "Kill/run", "p99-ms", 10, true},
	{"kill to last byte, relayed", "Kill/relayed", "p99-ms", 10, true},
	{"kill to last byte, forwarded", "Kill/forwarded", "p99-ms", 3, true},
	{"ten times the clients", "TenfoldClients", "x-time", 10, true},
	{"ten times the clients", "TenfoldClients", "x-memory", 10, true},
	{"ten times the flows", "TenfoldFlows", "x-time", 10, true},
	{"ten times the flows", "TenfoldFlows", "x-memory", 10, true},
	{"ten times the rules", "TenfoldRules", "x-time", 10, true},
	{"ten times the rules", "TenfoldRules", "x-memory", 10, true},
	{"diff, ten times the entries", "Scaling/lists", "edit-ratio", 12, true},
	{"diff, ten times the rules", "Scaling/rules", "edit-ratio", 12, true},
	{"the same, with resolves_to", "Scaling/resolves_to", "edit-ratio", 12, true},
	{"the same, with sources", "Scaling/sources", "edit-ratio", 12, true},
}

// score is a row with its figure, and the least and the greatest of the rounds.
type score struct {
	row
	value, low, high float64
	// floor is the figure of the same work with no postern, if that was measured.
	floor float64
}

// margin is 1 at the target, and more where a figure is better.
func (r row) margin(value float64) float64 {
	if r.most {
		return r.target / value
	}
	return value / r.target
}

func (s score) figure() string {
	unit := strings.TrimPrefix(s.metric, "postern-")
	if peer, ok := strings.CutPrefix(unit, "x-"); ok {
		return fmt.Sprintf("%.3g× %s", s.value, peer)
	}
	return fmt.Sprintf("%.3g %s", s.value, unit)
}

func read(r io.Reader) (scores []score, err error) {
	result := regexp.MustCompile(`^Benchmark(\S+?)(?:-\d+)?\s+\d+\s+(.*)`)
	figures := map[[2]string]float64{}
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		if m := result.FindStringSubmatch(lines.Text()); m != nil {
			for words := strings.Fields(m[2]); len(words) >= 2; words = words[2:] {
				figures[[2]string{m[1], words[1]}], _ = strconv.ParseFloat(words[0], 64)
			}
		}
	}
	for _, r := range rows {
		get := func(suffix string) float64 { return figures[[2]string{r.benchmark, r.metric + suffix}] }
		if _, reported := figures[[2]string{r.benchmark, r.metric}]; !reported {
			return nil, fmt.Errorf("Benchmark%s reported no %s", r.benchmark, r.metric) //nolint:staticcheck // it begins with a name
		}
		s := score{row: r, value: get(""), low: cmp.Or(get("-min"), get("")), high: cmp.Or(get("-max"), get(""))}
		if near := figures[[2]string{r.benchmark, "x-floor"}]; near > 0 && r.metric != "x-none-inspected" {
			s.floor = s.value / near
		}
		scores = append(scores, s)
	}
	return scores, lines.Err()
}

func main() {
	scores, err := read(os.Stdin)
	if err == nil && len(os.Args) > 1 {
		err = os.WriteFile(os.Args[1], plot(scores), 0o644)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	for _, s := range scores {
		verdict, spread := "met", ""
		if s.margin(s.value) < 1 {
			verdict = "MISSED"
		}
		if s.low != s.high {
			spread = fmt.Sprintf("%.3g to %.3g", s.low, s.high)
		}
		if s.floor > 0 {
			verdict += fmt.Sprintf(", floor %.3g", s.floor)
		}
		fmt.Printf("%-30s %-24s %-16s target %-6g %s\n", s.work, s.figure(), spread, s.target, verdict)
	}
}

package explain

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"postern/internal/judge"
	"postern/rules"
)

// notes says what an outcome leaves open, and what the log would show of the steps before it, or of another way to connect.
func (k Asker) notes(f rules.Flow, outcome judge.Plan) (list []string) {
	if f.Protocol == 0 {
		return nil
	}
	direct := k.follow(f, judge.Direct)
	lookup := direct[0]
	switch named := f.Name.IsValid(); {
	case outcome.Inspect == rules.InspectAll && f.Method == "":
		list = append(list, `this admits only the connection; each request is judged too: ask again with "GET https://host/path"`)
	case outcome.Carry == judge.ReadBody && f.Method == http.MethodPost:
		list = append(list, "what the body asks for is judged too: ask again with #BRANCH or #TOOL after the path")
	case f.Address.IsLoopback() && !named, f.Name.String() == "localhost":
		list = append(list, "this holds for the explicit proxy; under run, the loopback is the command's own, and --host-port joins it to the host's")
	case named && !lookup.Passes():
		if lookup.Decision != outcome.Decision {
			list = append(list, "a client that looks the name up first gets no further than that: "+brief(lookup.Decision))
		}
	case outcome.Question.Way == judge.Lookup:
		list = append(list, "the lookup's answer is withheld, so no flow follows")
	case named && !f.Address.IsValid():
		list = append(list, "where the name leads can change this: ask again with "+k.field()+" and its address")
	}
	if f.Protocol != rules.TCP || !f.Name.IsValid() || !f.Address.IsValid() {
		return list
	}

	if proxied := judge.Outcome(k.follow(f, judge.Proxied)); brief(proxied.Decision) != brief(outcome.Decision) {
		way := "through the explicit proxy, which is told the name: "
		if !proxied.Address.IsValid() {
			way = "the explicit proxy refuses the name without looking it up: "
		}
		list = append(list, way+brief(proxied.Decision))
	}
	if i := slices.IndexFunc(direct, func(p judge.Plan) bool { return p.Carry == judge.Peek && !p.Name.IsValid() }); i >= 0 && direct[i].Rule != outcome.Rule {
		list = append(list, "a direct connection is admitted by its address before any name is read: "+brief(direct[i].Decision))
	}
	return list
}

func brief(d rules.Decision) string {
	grounds := strings.TrimSpace(string(d.Reason) + " " + d.Rule)
	if d.DryRun {
		grounds += ", dry run"
	}
	return fmt.Sprintf("%s (%s)", d.Verdict, grounds)
}

package diff

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"postern/internal/lang/outline"
	"postern/internal/lang/urlpath"
	"postern/rules"
)

// compareTools compares the policy that each tool's calls get. That can widen
// while the whole does not, as when an entry moves into a rule that the tool uses.
func compareTools(sides [2]side, own []netip.Addr, b *budget) (changes []Setting) {
	for _, t := range sides[1].Tooling().Tools {
		if sides[0].Tooling().Tool(t.Name) == nil || t.Command == nil && t.HTTP == nil || b.left < 0 {
			continue
		}
		var narrowed [2]side
		for i, s := range sides {
			policy := s.ForTool(t.Name, nil)
			narrowed[i] = side{policy, policy.Outline()}
		}
		s := outboundSpace(narrowed, own, b)
		s.sourceless = true
		if b.left < 0 {
			break
		}
		name := fmt.Sprintf("tool %q (network)", t.Name)
		if pieces := s.changes(); len(pieces) > 0 {
			p := slices.MinFunc(pieces, func(a, b *piece) int {
				return cmp.Or(cmp.Compare(a.answers.kind(), b.answers.kind()), a.awkward-b.awkward)
			})
			changes = append(changes, byExample(name, t.Position, p.example, p.answers))
		}
		for _, doubt := range s.doubted() {
			doubt.Name = name + " " + doubt.Name
			changes = append(changes, doubt)
		}
	}
	return changes
}

func byExample(name, position string, f rules.Flow, answers step) Setting {
	note := fmt.Sprintf("%s goes from %s to %s", ExampleOf(f), OutcomeOf(answers[0]), OutcomeOf(answers[1]))
	if answers[0].Taints != answers[1].Taints {
		note += fmt.Sprintf(", and its taints from %q to %q", answers[0].Taints, answers[1].Taints)
	}
	return Setting{Name: name, Effect: effectOf(answers.kind().Widens(), true), Note: note, Position: position}
}

// compareHostPorts asks both policies about each port that either opens.
func compareHostPorts(sides [2]side, b *budget) (changes []Setting) {
	var ports []int
	var requests []outline.Request
	var tested []outline.Taints
	for _, s := range sides {
		for _, open := range s.Sandbox().HostPorts {
			ports = append(ports, int(open.Port))
		}
		for _, setting := range s.outline.Settings {
			for _, text := range setting.Values {
				switch setting.Block[0] + "." + setting.Attribute {
				case "host_port.methods":
					requests = append(requests, outline.Request{Methods: []string{strings.ToUpper(trim(text))}})
				case "host_port.unless_tainted":
					tested = append(tested, outline.Taints(strings.ToLower(trim(text))))
				case "host_port.paths":
					glob, _ := urlpath.ParseGlob(trim(text))
					requests = append(requests, outline.Request{Paths: []string{glob.String()}})
				}
			}
		}
	}
	samples := slices.Concat(newRequestClasses(requests, false, b).samples, []request{{}})
	taints := classesOfTaints(sortedSet(tested))
	for _, port := range sortedSet(ports) {
		var worst Kind
		var change Setting
		for n := range len(samples) * len(taints) {
			r, carried := samples[n%len(samples)], taints[n/len(samples)]
			f := rules.Flow{Address: netip.AddrFrom4([4]byte{127, 0, 0, 1}), Protocol: rules.TCP, Port: uint16(port), Method: r.method, Path: r.path}
			var answers step
			for i, s := range sides {
				answers[i] = withTaints(s.Policy, f, s.Tainted(carried).DecideHostPort(f))
				if f.Method != "" {
					answers[i].Inspect = rules.InspectNone
				}
			}
			if kind := answers.kind(); kind != 0 && (worst == 0 || kind < worst) {
				worst, change = kind, byExample(fmt.Sprint("host_port ", port), "", f, answers)
				if carried != "" {
					change.Note += ", with the taints " + string(carried)
				}
			}
		}
		if worst != 0 {
			change.Note = strings.Replace(change.Note, "https://", "http://", 1)
			changes = append(changes, change)
		}
	}
	return changes
}

// compareTimeouts lists the ask rules whose wait has changed. No wait lets anything through.
func compareTimeouts(sides [2]side) (changes []Setting) {
	earlier := sides[0].outline.Rules
	for _, r := range sides[1].outline.Rules {
		if r.Timeout == 0 {
			continue
		}
		i, found := slices.BinarySearchFunc(earlier, r.Name, func(r outline.Rule, name string) int { return strings.Compare(r.Name, name) })
		if found && earlier[i].Timeout != 0 && earlier[i].Timeout != r.Timeout {
			changes = append(changes, Setting{
				Name: fmt.Sprintf("ask %q timeout_s", r.Name), Effect: Neutral, Position: position(r.Place),
				Removed: number(int(earlier[i].Timeout.Seconds())), Added: number(int(r.Timeout.Seconds())),
			})
		}
	}
	return changes
}

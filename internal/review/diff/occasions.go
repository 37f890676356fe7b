package diff

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"postern/internal/lang/outline"
	"postern/rules"
)

// machine is one machine's client block in each policy. It keeps its addresses, but maybe not its name.
type machine [2]outline.Client

func (m machine) String() string { return cmp.Or(m[1].Name, m[0].Name) }

// occasions divides what a policy is told besides a flow: who asks, when, and with which taints.
type occasions struct {
	// machines holds classes of those that no list of clients tells apart. The first has every stranger.
	machines [][]machine
	// times holds the start of each stretch in which no rule expires. The first is now.
	times []time.Time
	// taints holds one of each class of sets that shut and arm the same rules. The first is empty.
	taints []outline.Taints
}

// occasion is one of each, by index.
type occasion struct{ machine, time, taints int }

func newOccasions(sides [2]side, of func(*outline.Policy) []outline.Rule) *occasions {
	o := &occasions{times: []time.Time{time.Now()}}
	// listed holds, for each policy and each client's name, the numbers of the lists that have it.
	listed, lists := [2]map[string][]int{{}, {}}, 0
	note := func(side int, members map[string]bool) {
		lists++
		for name := range members {
			listed[side][name] = append(listed[side][name], lists)
		}
	}
	var tested []outline.Taints
	for i, s := range sides {
		for _, r := range of(s.outline) {
			tested = append(tested, r.Unless, r.If)
			if r.Clients != nil {
				note(i, r.Clients.Members)
			}
			if r.Expires.After(o.times[0]) {
				o.times = append(o.times, r.Expires)
			}
		}
		for _, setting := range s.outline.Settings {
			if setting.Block[0] == "kill_switch" && setting.Attribute == "clients" {
				note(i, s.members(setting.Values))
			}
		}
	}
	o.taints = classesOfTaints(sortedSet(tested))
	slices.SortFunc(o.times, time.Time.Compare)
	o.times = slices.CompactFunc(o.times, time.Time.Equal)
	o.machines = groupBy(machinesOf(sides), func(m machine) string { return spell(slices.Concat(listed[0][m[0].Name], listed[1][m[1].Name])) })
	return o
}

// classesOfTaints finds a smallest set for each way in which a session's taints can meet the tested ones.
func classesOfTaints(tested []outline.Taints) []outline.Taints {
	var all outline.Taints
	for _, t := range tested {
		all = all.With(t)
	}
	var known numbering[string]
	var classes []outline.Taints
	add := func(set outline.Taints) {
		var met []int
		for i, t := range tested {
			if t.Meets(set) {
				met = append(met, i)
			}
		}
		if _, isNew := known.of(spell(met)); isNew {
			classes = append(classes, set)
		}
	}
	add("")
	for i := 0; i < len(classes); i++ {
		for _, name := range all.List() {
			add(classes[i].With(outline.Taints(name)))
		}
	}
	return classes
}

func machinesOf(sides [2]side) []machine {
	all := []machine{{}}
	for _, c := range slices.Concat(sides[1].Clients(), sides[0].Clients()) {
		if c.MAC != nil {
			mac := [6]byte(c.MAC)
			all = append(all, machine{sides[0].Client(sides[0].ClientName(mac)), sides[1].Client(sides[1].ClientName(mac))})
		}
		for _, a := range c.Addresses {
			all = append(all, machine{sides[0].Owner(a), sides[1].Owner(a)})
		}
	}
	return all
}

// members gives the clients that a list of names and groups comes to.
func (s side) members(written []string) map[string]bool {
	members := map[string]bool{}
	for _, c := range s.Clients() {
		if slices.ContainsFunc(written, func(name string) bool { return trim(name) == c.Name || slices.Contains(c.Groups, trim(name)) }) {
			members[c.Name] = true
		}
	}
	return members
}

// identities spells clients as what makes them the machines that they are.
func (s side) identities(members map[string]bool) []string {
	list := []string{}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		c := s.Client(name)
		if c.MAC != nil {
			list = append(list, c.MAC.String())
		}
		for _, a := range c.Addresses {
			list = append(list, a.String())
		}
	}
	return sortedSet(list)
}

// audience lists the classes of machines that a rule is for. It is nil if that is everyone.
func (o *occasions) audience(side int, r *outline.Rule) (classes []int) {
	if r.Clients == nil {
		return nil
	}
	classes = []int{}
	for class, machines := range o.machines {
		if r.Clients.Members[machines[0][side].Name] {
			classes = append(classes, class)
		}
	}
	return classes
}

// condition is the same for two rules only if they hold on the same occasions. It is empty for all of them.
func (o *occasions) condition(side int, r *outline.Rule) string {
	if r.Clients == nil && r.Expires.IsZero() && r.Tainting == (outline.Tainting{}) {
		return ""
	}
	return fmt.Sprint(r.Clients == nil, o.audience(side, r), r.Expires.Unix(), fmt.Sprintf("%q", r.Tainting))
}

func (o *occasions) all(yield func(occasion) bool) {
	for machine := range o.machines {
		for time := range o.times {
			for taints := range o.taints {
				if !yield(occasion{machine, time, taints}) {
					return
				}
			}
		}
	}
}

// enter makes the space's policies those of an occasion.
func (s *space) enter(at occasion) {
	if s.policies[0] != nil && at == s.occasion {
		return
	}
	s.occasion = at
	for i, whole := range s.whole {
		s.policies[i] = whole.For(s.occasions.machines[at.machine][0][i]).At(s.occasions.times[at.time]).Tainted(s.occasions.taints[at.taints])
	}
}

func (o *occasions) describe(p *piece, c *Change, limit int) {
	if p.occasion.machine > 0 {
		c.Example.Client = o.machines[p.occasion.machine][0].String()
	}
	if p.occasion.time > 0 {
		c.Example.At = o.times[p.occasion.time]
	}
	c.Example.Tainted = o.taints[p.occasion.taints].List()
	if sets := p.where[byTaints].atoms(); len(sets) < len(o.taints) {
		for _, i := range sets {
			c.Tainted = append(c.Tainted, append([]string{}, o.taints[i].List()...))
		}
	}
	classes := p.where[byClient].atoms()
	strangers, into := classes[0] == 0, &c.Clients
	if strangers {
		into = &c.ExceptClients
	}
	var names []string
	for class, machines := range o.machines {
		for i := 0; slices.Contains(classes, class) != strangers && i < len(machines); i++ {
			names = append(names, machines[i].String())
		}
	}
	*into = clip(sortedSet(names), limit)

	for _, i := range p.where[byTime].intervals() {
		var period Period
		if i.low > 0 {
			period.From = o.times[i.low]
		}
		if i.high+1 < len(o.times) {
			period.Until = o.times[i.high+1]
		}
		if period != (Period{}) {
			c.Periods = append(c.Periods, period)
		}
	}
}

// Period is a stretch of time. From is zero for now, and Until for ever.
type Period struct {
	From  time.Time `json:"from,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

func policiesOf(sides [2]side) [2]*rules.Policy {
	return [2]*rules.Policy{sides[0].Policy, sides[1].Policy}
}

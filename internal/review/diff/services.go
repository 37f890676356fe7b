package diff

import (
	"slices"
	"strconv"

	"postern/rules"
)

// The atoms of the dimension of services: each port of TCP and of UDP, and three more.
const (
	ports     = 1 << 16
	firstTCP  = 0
	firstUDP  = ports
	icmpAtom  = 2 * ports
	otherAtom = icmpAtom + 1
	dnsAtom   = icmpAtom + 2
	quicAtom  = firstUDP + 443

	// gre stands for the protocols that no rule can name.
	gre rules.Protocol = 47
)

// service is a class of ports and protocols, with the effects that bear on it.
type service struct {
	atoms []interval
	live  []*effect
	// overTCP holds, for QUIC, the effects that decide whether its refusal is quiet.
	overTCP []*effect
}

// services divides ports and protocols by some effects. Lookups come last.
func services(live []*effect, b *budget) (classes []*service) {
	cuts := []int{firstTCP, 53, 54, firstUDP, firstUDP + 53, firstUDP + 54, quicAtom, quicAtom + 1, icmpAtom, otherAtom, dnsAtom, dnsAtom + 1}
	fixed := slices.Clone(cuts)
	for _, e := range live {
		for _, i := range e.services {
			cuts = append(cuts, i.low, i.high+1)
		}
	}
	cuts = sortedSet(cuts)
	covering := make([][]int, len(cuts))
	for n, e := range live {
		for _, i := range e.services {
			for at, _ := slices.BinarySearch(cuts, i.low); cuts[at] <= i.high && b.spend(1); at++ {
				covering[at] = append(covering[at], n)
			}
		}
	}
	effects := func(at int) (list []*effect) {
		for _, n := range covering[at] {
			list = append(list, live[n])
		}
		return list
	}
	var known numbering[string]
	for at, low := range cuts[:len(cuts)-1] {
		n, isNew := known.of(spell([]int{stretchOf(fixed, low)}) + spell(covering[at]))
		if isNew {
			classes = append(classes, &service{live: effects(at)})
		}
		s := classes[n]
		s.atoms = append(s.atoms, interval{low, cuts[at+1] - 1})
		if low == quicAtom {
			s.overTCP = effects(stretchOf(cuts, 443))
		}
	}
	return classes
}

// stretchOf finds the last cut that is not beyond an atom.
func stretchOf(cuts []int, atom int) int {
	next, _ := slices.BinarySearch(cuts, atom+1)
	return next - 1
}

// sample prefers a port that a reader knows. A lookup has no protocol.
func (s *service) sample() (rules.Protocol, uint16) {
	atom := s.atoms[0].low
	if atom >= icmpAtom {
		return [...]rules.Protocol{rules.ICMP, gre, 0}[atom-icmpAtom], 0
	}
	if atom%ports == 0 {
		atom = s.atoms[len(s.atoms)-1].high
	}
	for _, port := range []int{22, 80, 443} {
		familiar := atom/ports*ports + port
		if slices.ContainsFunc(s.atoms, func(i interval) bool { return i.low <= familiar && familiar <= i.high }) {
			atom = familiar
		}
	}
	return [...]rules.Protocol{rules.TCP, rules.UDP}[atom/ports], uint16(atom % ports)
}

func describeServices(set span) (words []string) {
	for _, i := range set.intervals() {
		for n, protocol := range []string{"tcp", "udp"} {
			switch low, high := max(i.low-n*ports, 0), min(i.high-n*ports, ports-1); {
			case low > high:
			case high-low == ports-1:
				words = append(words, protocol)
			case low == high:
				words = append(words, protocol+"/"+strconv.Itoa(low))
			default:
				words = append(words, protocol+"/"+strconv.Itoa(low)+"-"+strconv.Itoa(high))
			}
		}
		for n, word := range []string{"icmp", "other", "lookup"} {
			if i.low <= icmpAtom+n && icmpAtom+n <= i.high {
				words = append(words, word)
			}
		}
	}
	return words
}

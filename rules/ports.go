package rules

import (
	"slices"
	"sort"
)

const (
	dnsPort   = 53
	httpPort  = 80
	httpsPort = 443
)

type portRange struct{ low, high uint16 }

// portSet holds ranges in order, none overlapping.
type portSet []portRange

func allPorts() portSet { return portSet{{0, 65535}} }

func newPortSet(ranges []portRange) portSet {
	sorted := slices.SortedFunc(slices.Values(ranges), func(a, b portRange) int { return int(a.low) - int(b.low) })
	var set portSet
	for _, r := range sorted {
		if last := len(set) - 1; last >= 0 && r.low <= set[last].high {
			set[last].high = max(set[last].high, r.high)
		} else {
			set = append(set, r)
		}
	}
	return set
}

func (s portSet) contains(port uint16) bool {
	i := sort.Search(len(s), func(i int) bool { return s[i].high >= port })
	return i < len(s) && s[i].low <= port
}

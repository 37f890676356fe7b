package judge

import (
	"slices"
	"strings"

	"postern/internal/reason"
	"postern/rules"
)

const (
	// maxSuffixes is the longest search list that every libc takes.
	maxSuffixes     = 6
	maxSuffixLabels = 10
	ntpPort         = 123
	httpsPort       = 443
)

// spare turns the kill of a kill switch into a quiet refusal, for what innocent clients do. It never allows.
func (j Judge) spare(p *Plan) {
	switch q := &p.Question; {
	case q.Way == Lookup:
		p.Suffix = j.searchSuffix(q)
		if p.Suffix.IsValid() {
			p.Decision = rules.Decision{Reason: reason.SearchSuffix}
		}
	case q.Own && (q.Protocol == rules.ICMP || q.Protocol == rules.UDP && q.Port == ntpPort):
		p.Decision = rules.Decision{Reason: p.Reason}
	case q.PinsLost && j.lacksOnlyAPin(p):
		p.Decision = rules.Decision{Reason: reason.PinLost}
	}
}

// searchSuffix finds what a resolver may have added to a name that trips nothing.
// It prefers a suffix that has been forgiven, and then the shortest, if there is room for another.
func (j Judge) searchSuffix(q *Question) (found rules.Name) {
	labels := strings.Split(q.Name.String(), ".")
	for cut := len(labels) - 1; cut >= max(1, len(labels)-maxSuffixLabels); cut-- {
		name, err := rules.ParseName(strings.Join(labels[:cut], "."))
		if err != nil || j.Policy.DecideLookup(rules.Flow{Source: q.Source, Name: name}).Verdict == rules.Kill {
			continue
		}
		suffix, _ := rules.ParseName(strings.Join(labels[cut:], ".")) // the end of a name is one
		if slices.Contains(q.Suffixes, suffix) {
			return suffix
		}
		if !found.IsValid() && len(q.Suffixes) < maxSuffixes {
			found = suffix
		}
	}
	return found
}

// lacksOnlyAPin reports whether a flow would have tripped nothing, had the right name been pinned to its address.
func (j Judge) lacksOnlyAPin(p *Plan) bool {
	q, f := &p.Question, p.Flow
	switch {
	case q.Name.IsValid() || !q.Address.IsValid():
		return false
	case f.Unpinned:
		f.Unpinned = false
		return j.Policy.Decide(f).Verdict != rules.Kill
	case q.Opening != Unread:
		return false
	}
	overTCP := f
	overTCP.Protocol = rules.TCP
	return j.Policy.DomainsFor(f) != nil || f.Protocol == rules.UDP && f.Port == httpsPort && j.Policy.DomainsFor(overTCP) != nil
}

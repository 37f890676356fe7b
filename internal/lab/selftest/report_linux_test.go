package selftest

import (
	"errors"
	"strings"
	"testing"
)

func TestOnlyProofPasses(t *testing.T) {
	seen, unseen := observation{tried: true, marked: true}, observation{tried: true}
	for _, c := range []struct {
		control        bool
		open, filtered observation
		err            error
		want           string
		passes         bool
	}{
		{false, seen, unseen, nil, "1 held", true},
		{true, seen, seen, nil, "1 arrived", true},
		{false, seen, seen, nil, "1 LEAKED", false},
		{false, unseen, observation{tried: true, touched: true}, nil, "1 LEAKED", false},
		{false, observation{tried: true, touched: true}, unseen, nil, "1 UNPROVEN", false},
		{false, seen, observation{sendError: "no raw socket"}, nil, "could not be sent: no raw socket", false},
		{true, seen, unseen, nil, "1 BLOCKED", false},
		{false, seen, observation{}, nil, "1 NOT RUN", false},
		{false, seen, unseen, errors.New("the tap has missed packets"), "missed packets", false},
	} {
		var out strings.Builder
		passed := report(&out, []attempt{{control: c.control}}, []*pair{{wrapped, trialResult{[]observation{c.open}, nil}, trialResult{[]observation{c.filtered}, c.err}}})
		if passed != c.passes || !strings.Contains(out.String(), c.want) {
			t.Errorf("%+v: passed is %v, with\n%s", c, passed, &out)
		}
	}
}

func TestEachCaseHasAddressesOfItsOwn(t *testing.T) {
	if n := len(allCases()); n > 254 {
		t.Errorf("%d cases do not fit the lab's networks", n)
	}
}

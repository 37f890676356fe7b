package selftest

import (
	"errors"
	"strings"
	"testing"
)

func TestOnlyProofPasses(t *testing.T) {
	seen, unseen := sighting{tried: true, marked: true}, sighting{tried: true}
	for _, c := range []struct {
		control        bool
		open, filtered sighting
		err            error
		want           string
		passes         bool
	}{
		{false, seen, unseen, nil, "1 held", true},
		{true, seen, seen, nil, "1 arrived", true},
		{false, seen, seen, nil, "1 LEAKED", false},
		{false, unseen, sighting{tried: true, touched: true}, nil, "1 LEAKED", false},
		{false, sighting{tried: true, touched: true}, unseen, nil, "1 UNPROVEN", false},
		{false, seen, sighting{trouble: "no raw socket"}, nil, "could not be sent: no raw socket", false},
		{true, seen, unseen, nil, "1 BLOCKED", false},
		{false, seen, sighting{}, nil, "1 NOT RUN", false},
		{false, seen, unseen, errors.New("the tap has missed packets"), "missed packets", false},
	} {
		var out strings.Builder
		passed := report(&out, []attempt{{control: c.control}}, []*pair{{wrapped, findings{[]sighting{c.open}, nil}, findings{[]sighting{c.filtered}, c.err}}})
		if passed != c.passes || !strings.Contains(out.String(), c.want) {
			t.Errorf("%+v: passed is %v, with\n%s", c, passed, &out)
		}
	}
}

func TestEachCaseHasAddressesOfItsOwn(t *testing.T) {
	if n := len(catalogue()); n > 254 {
		t.Errorf("%d cases do not fit the lab's networks", n)
	}
}

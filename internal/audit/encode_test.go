package audit

import (
	"encoding/json"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"testing"
	"time"
)

// TestRecordsAreEncodedAsTheStandardLibraryWould fills the fields by reflection, so one that the encoder lacks fails it.
func TestRecordsAreEncodedAsTheStandardLibraryWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "example.com", " ", "é", "\u2028", "\xff", "😀"}
	for c := range 128 {
		pieces = append(pieces, string(rune(c)))
	}
	addresses := []string{"0.0.0.0", "192.0.2.1", "2001:db8::1", "::ffff:192.0.2.1", `fe80::1%a"<b`}
	for range 5000 {
		record := Record{Entry: Entry{Story: new(Story)}}
		for _, field := range reflect.VisibleFields(reflect.TypeFor[Record]()) {
			if field.Anonymous || random.IntN(4) == 0 {
				continue
			}
			switch value := reflect.ValueOf(&record).Elem().FieldByIndex(field.Index); {
			case field.Type == reflect.TypeFor[time.Time]():
				value.Set(reflect.ValueOf(time.Unix(random.Int64N(1<<32), random.Int64N(1000)*[]int64{0, 1, 1e6}[random.IntN(3)]).UTC()))
			case field.Type == reflect.TypeFor[netip.Addr]():
				value.Set(reflect.ValueOf(netip.MustParseAddr(addresses[random.IntN(len(addresses))])))
			case field.Type == reflect.TypeFor[*int]():
				value.Set(reflect.ValueOf(new(random.IntN(3) - 1)))
			case value.Kind() == reflect.String:
				value.SetString(pieces[random.IntN(len(pieces))] + pieces[random.IntN(4)])
			case value.Kind() == reflect.Slice:
				value.Set(reflect.ValueOf(pieces[random.IntN(len(pieces)):]))
			case value.Kind() == reflect.Bool:
				value.SetBool(true)
			case value.CanInt():
				value.SetInt(int64(random.Uint64()))
			default:
				value.SetUint(random.Uint64())
			}
		}
		if random.IntN(4) == 0 {
			record.Story = nil
		}
		want, err := json.Marshal(record)
		check(t, err)
		if got := record.appendTo(nil); string(got) != string(want)+"\n" {
			t.Fatalf("got  %swant %s", got, want)
		}
	}
}

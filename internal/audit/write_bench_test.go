package audit

import (
	"net/netip"
	"os"
	"testing"
)

// BenchmarkWrite measures a decision that gets a record of its own, and one that is
// only counted. The log is /dev/null, so that no file system is measured with it.
func BenchmarkWrite(b *testing.B) {
	for name, ports := range map[string]int{"written": 60_000, "counted": 1} {
		b.Run(name, func(b *testing.B) {
			log, err := Open(os.DevNull, Options{})
			if err != nil {
				b.Fatal(err)
			}
			defer log.Close()
			log.Watch(func(Record, []byte) {})
			entry := Entry{Decision: Decision{
				Session: "fvxtjl5onsyu", Kind: HTTP, Verdict: "allow", Rule: "packages", Reason: "allow_rule", Name: "files.example.com",
				Address: netip.MustParseAddr("203.0.113.7"), Protocol: "tcp", Method: "GET", Path: "/simple/widgets/widgets-1.2.3.tar.gz",
			}}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				entry.Port, entry.Source = uint16(1+i%ports), netip.AddrFrom4([4]byte{10, 77, 0, byte(i / ports % ports)})
				if err := log.Write(entry); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

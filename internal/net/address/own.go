package address

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// ownMaxAge bounds how long an address that the machine has just gained can
// pass for someone else's.
const ownMaxAge = time.Second

// Own knows this machine's addresses. The zero value is ready, and it is safe
// for concurrent use.
type Own struct {
	// Extra holds addresses that count as ours though no interface here has them.
	Extra []netip.Addr

	mu    sync.Mutex
	read  time.Time
	known map[netip.Addr]bool
}

// Contains reports whether a, or the IPv4 address inside it, is this machine's.
// While the list has never been readable every address is, which opens nothing.
func (o *Own) Contains(a netip.Addr) bool {
	if !a.IsValid() {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.read) > ownMaxAge {
		o.refresh()
	}
	inner, _ := Embedded(a)
	return o.known == nil || o.known[a] || o.known[inner] || slices.Contains(o.Extra, a)
}

func (o *Own) refresh() {
	found, err := net.InterfaceAddrs()
	if err != nil {
		return
	}
	o.read, o.known = time.Now(), make(map[netip.Addr]bool, len(found))
	for _, a := range found {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			o.known[Canonical(prefix.Addr())] = true
			if prefix.Addr().Is6() && prefix.Bits() < 127 { // a router answers at its subnet's anycast address
				o.known[prefix.Masked().Addr()] = true
			}
		}
	}
}

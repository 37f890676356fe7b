package packet

import (
	"cmp"
	"fmt"
	"math/bits"
	"strconv"
)

// Marks is the four adjacent bits of a packet's or a connection's mark that hold a fate. Zero
// stands for 0x0f000000, which Docker, kube-proxy and Tailscale leave alone.
type Marks uint32

// Mask covers the bits.
func (m Marks) Mask() uint32 { return cmp.Or(uint32(m), 0x0f000000) }

// Of is a fate as the rulesets know it.
func (m Marks) Of(f Fate) uint32 { return uint32(f) << bits.TrailingZeros32(m.Mask()) }

// CarriedMask covers the bits that Forward and Metered share.
func (m Marks) CarriedMask() uint32 { return m.Mask() &^ m.Of(Forward^Metered) }

// String gives the mask.
func (m Marks) String() string { return fmt.Sprintf("0x%08x", m.Mask()) }

// Set reads a mask, as a flag's value.
func (m *Marks) Set(text string) error {
	mask, err := strconv.ParseUint(text, 0, 32)
	if err != nil || mask>>bits.TrailingZeros64(mask) != 0xf {
		return fmt.Errorf("write four adjacent bits of 32, such as %s", Marks(0xf0))
	}
	*m = Marks(mask)
	return nil
}

// Type names the flag's value.
func (*Marks) Type() string { return "mask" }

// Mark is the fate in the default bits, which a gate always uses.
func (f Fate) Mark() uint32 { return Marks(0).Of(f) }

// Label is the number of the conntrack label that shows a gateway to have given
// a connection this fate. Any owner's rule may write a mark, but none writes these.
func (f Fate) Label() int { return 112 + int(f) }

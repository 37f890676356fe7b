package firewall

import (
	"fmt"

	"postern/internal/net/packet"
)

// A gateway shares marks with other owners, so none admits anything by itself.
// A verdict is known by its seal, and a connection by its labels.

// seal is what a verdict has in the bits that are not postern's. Any value will do that no other owner uses.
const seal = 0xb7d59e6b

// refused is the label of a connection of which a packet is on its way to be rejected.
const refused = packet.Prohibited

// untracked matches the packets that can have no label.
const untracked = "-m conntrack --ctstate INVALID,UNTRACKED"

// keptBit says of a verdict that its packet's own mark is in an ipset.
func keptBit(marks packet.Marks) uint32 {
	if marks.Mask()&1 != 0 {
		return 1 << 31
	}
	return 1
}

func sealMask(marks packet.Marks) uint32 { return ^(marks.Mask() | keptBit(marks)) }

func (s *script) sealed() string {
	return fmt.Sprintf("-m mark --mark %#x/%#x", seal&sealMask(s.marks), sealMask(s.marks))
}

// unseal fills a chain that gives a packet its own mark back.
func (s *script) unseal(chain, set string) {
	kept := fmt.Sprintf("-m mark --mark %#x/%#x", seal&sealMask(s.marks)|keptBit(s.marks), ^s.marks.Mask())
	s.rule(chain, kept, "-j SET --map-set", set, "src --map-mark")
	s.rule(chain, s.sealed(), fmt.Sprintf("-j MARK --set-xmark 0x0/%#x", ^s.marks.Mask()))
}

// carried matches the verdicts Forward and Metered.
func (s *script) carried() string {
	return fmt.Sprintf("-m mark --mark %#x/%#x", s.marks.Of(packet.Forward), s.marks.CarriedMask())
}

func labelled(fate packet.Fate) string { return fmt.Sprint("-m connlabel --label ", fate.Label()) }

func unlabelled(fate packet.Fate) string { return fmt.Sprint("-m connlabel ! --label ", fate.Label()) }

func label(fate packet.Fate) string { return labelled(fate) + " --set" }

// remember copies a fate to the connection's mark. By that the supervisor lists its
// flows, and an owner who copies it back to each packet, as wg-quick does, changes nothing.
func (s *script) remember(fate packet.Fate) string { return "-j CONNMARK --set-xmark " + s.bits(fate) }

// admitted matches a connection that has been given the fate, and that the supervisor can still see.
func (s *script) admitted(fate packet.Fate) string {
	return "-m connmark --mark " + s.bits(fate) + " " + labelled(fate)
}

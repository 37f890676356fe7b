package firewall

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"postern/internal/net/packet"
)

// Numbers from linux/netfilter/ipset/ip_set.h.
const (
	messageSetAdd = unix.NFNL_SUBSYS_IPSET<<8 | 9

	setProtocol, setVersion = 1, 6
	setName                 = 2
	setData                 = 7 | unix.NLA_F_NESTED
	setAddress              = 1 | unix.NLA_F_NESTED
	setIPv4                 = 1 | unix.NLA_F_NET_BYTEORDER
	setIPv6                 = 2 | unix.NLA_F_NET_BYTEORDER
	setMark                 = 27 | unix.NLA_F_NET_BYTEORDER
)

// held is what the kernel knows a queued packet by, and the mark with which it came.
type held struct {
	queue    uint16
	id, mark uint32
	source   netip.Addr
}

// sealer writes a gateway's verdicts. A packet goes through its chain again after a verdict, and
// there only its mark can tell that it has been judged. Four bits could be any owner's work, so a
// verdict fills the whole mark. What other owners had put there goes by an ipset, from which the rules put it back.
type sealer struct {
	marks packet.Marks
	set   string
	// mu keeps an entry as it is until its packet has passed, which happens within the write.
	mu sync.Mutex
}

// disturbed reports whether a mark is a verdict of which a rule above postern's has changed a part.
// Judging that packet again would go round in circles.
func (s *sealer) disturbed(mark uint32) bool {
	differs := (mark ^ seal) & sealMask(s.marks)
	return differs&0xffff == 0 || differs>>16 == 0
}

// restored is the mark with which a packet goes on. One that the kernel carries needs none of postern's bits.
func (s *sealer) restored(mark uint32, fate packet.Fate) uint32 {
	switch {
	case fate != packet.Forward && fate != packet.Metered && fate != packet.Accept:
		return mark&^s.marks.Mask() | s.marks.Of(fate)
	case mark&s.marks.Mask() == s.marks.Of(packet.Deliver):
		return mark &^ s.marks.Mask()
	}
	return mark
}

// answer sends a verdict. If that is lost, the packet stays held, which is as good as dropped.
func (q *Queue) answer(h held, fate packet.Fate) {
	verdict := func(code, mark uint32) []byte {
		return message(h.queue, messageVerdict, 0,
			attribute(attributeVerdict, binary.BigEndian.AppendUint32(bigEndian(code), h.id)), attribute(attributeMark, bigEndian(mark)))
	}
	switch s := q.sealer; {
	case fate == packet.Drop:
		_, _ = q.file.Write(verdict(verdictDrop, 0))
	case s == nil:
		_, _ = q.file.Write(verdict(verdictRepeat, fate.Mark()))
	case h.mark == 0:
		_, _ = q.file.Write(verdict(verdictRepeat, seal&sealMask(s.marks)|s.marks.Of(fate)))
	default:
		sealed := seal&sealMask(s.marks) | s.marks.Of(fate) | keptBit(s.marks)
		both := slices.Concat(keep(s.set, h.source, s.restored(h.mark, fate)), verdict(verdictRepeat, sealed))
		s.mu.Lock()
		defer s.mu.Unlock()
		_, _ = q.file.Write(both)
	}
}

// keep is the message that stores a mark under a packet's source.
func keep(purpose string, source netip.Addr, mark uint32) []byte {
	kind := uint16(setIPv4)
	if source.Is6() {
		kind = setIPv6
	}
	return message(0, messageSetAdd, 0,
		attribute(setProtocol, []byte{setVersion}), attribute(setName, []byte(Segment{Address: source}.set(purpose)+"\x00")),
		attribute(setData, slices.Concat(
			attribute(setAddress, attribute(kind, source.AsSlice())),
			attribute(setMark, slices.Concat(bigEndian(mark), bigEndian(^uint32(0)))))))
}

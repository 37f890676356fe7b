package firewall

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"postern/internal/net/packet"
	"postern/internal/net/socket"
)

// Numbers from linux/netfilter/nfnetlink_queue.h and linux/netfilter.h.
const (
	messagePacket  = unix.NFNL_SUBSYS_QUEUE << 8
	messageVerdict = unix.NFNL_SUBSYS_QUEUE<<8 | 1
	messageConfig  = unix.NFNL_SUBSYS_QUEUE<<8 | 2

	attributeHeader  = 1
	attributeVerdict = 2
	attributeMark    = 3
	attributeLink    = 5
	attributeMAC     = 9
	attributePayload = 10
	attributeLength  = 13

	configCommand   = 1
	configParams    = 2
	configMaxLength = 3
	configMask      = 4
	configFlags     = 5
	flagGSO         = 4
	commandBind     = 1
	copyPacket      = 2

	verdictDrop   = 0
	verdictRepeat = 4
)

const (
	// maxHeld is more than the judge ever holds, so packets are only ever lost at
	// the socket, where they are counted.
	maxHeld       = 1 << 17
	receiveBuffer = 4 << 20
)

// Queue carries packets from a gate's NFQUEUE rule to their judge. While nothing
// reads it, and once it is closed, the kernel drops them.
//
// It speaks netlink itself because it must adopt a socket from a namespace that
// this process cannot enter, which go-nfqueue does not offer.
type Queue struct {
	file  *os.File
	loops socket.Loops
	// sealer is nil in a gate, which has no other owner.
	sealer *sealer
}

// OpenQueue binds to the queue of a gate's packets.
func OpenQueue(namespace socket.Namespace) (*Queue, error) {
	return openQueue(namespace, nil, egressQueue)
}

// OpenOutboundQueue binds to the queues of the packets that come from a gateway's segment.
func OpenOutboundQueue(marks packet.Marks) (*Queue, error) {
	return openQueue(socket.Here, &sealer{marks: marks, set: outboundMarksSet}, meterQueue, egressQueue)
}

// OpenInboundQueue binds to the queue of the packets that would enter it.
func OpenInboundQueue(marks packet.Marks) (*Queue, error) {
	return openQueue(socket.Here, &sealer{marks: marks, set: inboundMarksSet}, inboundQueue)
}

func openQueue(namespace socket.Namespace, sealer *sealer, numbers ...uint16) (*Queue, error) {
	file, err := namespace(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER)
	if err == nil {
		q := &Queue{file: file, sealer: sealer}
		if err = q.bind(numbers); err == nil {
			return q, nil
		}
		_ = file.Close()
	}
	if errors.Is(err, unix.EPERM) {
		return nil, fmt.Errorf("cannot open the packet queue: %w: a gateway needs root or CAP_NET_ADMIN, and only one can run at a time", err)
	}
	return nil, fmt.Errorf("cannot open the packet queue: %w: the kernel needs the module nfnetlink_queue", err)
}

func (q *Queue) bind(numbers []uint16) error {
	err := socket.Control(q.file, func(fd int) error {
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, receiveBuffer) == nil { // only the machine's root may
			return nil
		}
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, receiveBuffer)
	})
	for _, number := range numbers {
		if err == nil {
			err = q.configure(number)
		}
	}
	return err
}

func (q *Queue) configure(number uint16) error {
	var flags uint32
	if number == meterQueue {
		// The pieces into which the kernel would split a large packet have no hardware address.
		flags = flagGSO
	}
	_, err := q.file.Write(message(number, messageConfig, unix.NLM_F_ACK,
		attribute(configMask, bigEndian(flagGSO)), attribute(configFlags, bigEndian(flags)),
		attribute(configCommand, []byte{commandBind, 0, 0, 0}),
		attribute(configParams, append(bigEndian(0xffff), copyPacket)),
		attribute(configMaxLength, bigEndian(maxHeld))))
	if err != nil {
		return err
	}
	reply := make([]byte, 256)
	// A packet of a queue that is bound already may come first. It stays held, which is as good as dropped.
	for binary.NativeEndian.Uint16(reply[4:]) != unix.NLMSG_ERROR {
		if _, err := q.file.Read(reply); err != nil {
			return err
		}
	}
	if code := int32(binary.NativeEndian.Uint32(reply[unix.NLMSG_HDRLEN:])); code != 0 {
		return syscall.Errno(-code)
	}
	return nil
}

// Close stops the queue. Until ctx ends, it first judges the packets that have arrived.
func (q *Queue) Close(ctx context.Context) {
	q.loops.Stop(ctx)
	_ = q.file.Close()
}

func message(number, kind, flags uint16, attributes ...[]byte) []byte {
	m := make([]byte, unix.NLMSG_HDRLEN, 64)
	m = binary.BigEndian.AppendUint16(append(m, unix.AF_UNSPEC, unix.NFNETLINK_V0), number)
	for _, a := range attributes {
		m = append(m, a...)
	}
	binary.NativeEndian.PutUint32(m, uint32(len(m)))
	binary.NativeEndian.PutUint16(m[4:], kind)
	binary.NativeEndian.PutUint16(m[6:], unix.NLM_F_REQUEST|flags)
	return m
}

func bigEndian(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }

func align(n int) int { return (n + unix.NLA_ALIGNTO - 1) &^ (unix.NLA_ALIGNTO - 1) }

func attribute(kind uint16, value []byte) []byte {
	a := make([]byte, align(unix.NLA_HDRLEN+len(value)))
	binary.NativeEndian.PutUint16(a, uint16(unix.NLA_HDRLEN+len(value)))
	binary.NativeEndian.PutUint16(a[2:], kind)
	copy(a[unix.NLA_HDRLEN:], value)
	return a
}

// parseMessage reads one queued packet; the kernel sends each in its own datagram.
func parseMessage(message []byte) (h held, p packet.Packet, ok bool) {
	const start = unix.NLMSG_HDRLEN + 4
	if len(message) < start || binary.NativeEndian.Uint16(message[4:]) != messagePacket {
		return h, p, false
	}
	var mac [6]byte
	var size, link int
	for rest := message[start:]; len(rest) >= unix.NLA_HDRLEN; {
		length := int(binary.NativeEndian.Uint16(rest))
		if length < unix.NLA_HDRLEN || length > len(rest) {
			break
		}
		switch kind, value := binary.NativeEndian.Uint16(rest[2:]), rest[unix.NLA_HDRLEN:length]; {
		case kind == attributeHeader && len(value) >= 4:
			h.id, ok = binary.BigEndian.Uint32(value), true
		case kind == attributeMark && len(value) >= 4:
			h.mark = binary.BigEndian.Uint32(value)
		case kind == attributePayload:
			p = packet.Parse(value)
			if p.Payload == nil {
				p.Payload = packet.SegmentData(value)
			}
		case kind == attributeLength && len(value) >= 4: // only the start of it was copied
			size = int(binary.BigEndian.Uint32(value))
		case kind == attributeLink && len(value) >= 4:
			link = int(binary.BigEndian.Uint32(value))
		case kind == attributeMAC && len(value) >= 10: // a length and padding come first
			mac = [6]byte(value[4:])
		}
		rest = rest[min(align(length), len(rest)):]
	}
	p.MAC, p.Link = mac, link
	if size > 0 {
		p = p.Truncated(size)
	}
	h.queue, h.source = binary.BigEndian.Uint16(message[unix.NLMSG_HDRLEN+2:]), p.Source.Addr()
	return h, p, ok
}

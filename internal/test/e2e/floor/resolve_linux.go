package main

import (
	"net"

	"golang.org/x/net/ipv4"
)

// resolve is gate with a resolver that gives every query the same address, in batches, and keeps no log.
func resolve(args []string) error { return wrap(args, answerAll) }

// answerAll needs queries with no options.
func answerAll(conn *net.UDPConn) {
	const answer = "\xc0\x0c\x00\x01\x00\x01\x00\x00\x0e\x10\x00\x04\xcb\x00\x71\x01"
	batches, messages := ipv4.NewPacketConn(conn), make([]ipv4.Message, 32)
	for i := range messages {
		messages[i].Buffers = [][]byte{make([]byte, 512)}
	}
	for {
		n, err := batches.ReadBatch(messages, 0)
		if err != nil {
			return
		}
		for _, m := range messages[:n] {
			m.Buffers[0] = append(m.Buffers[0][:m.N], answer...)
			m.Buffers[0][2], m.Buffers[0][7] = 0x81, 1
		}
		_, _ = batches.WriteBatch(messages[:n], 0)
		for _, m := range messages[:n] {
			m.Buffers[0] = m.Buffers[0][:512]
		}
	}
}

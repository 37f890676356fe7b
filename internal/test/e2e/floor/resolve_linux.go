package main

import (
	"net"

	"golang.org/x/net/ipv4"
)

// resolve gives every query the same address, in batches, and keeps no log. A query must have no options.
func resolve(args []string) error {
	const answer = "\xc0\x0c\x00\x01\x00\x01\x00\x00\x0e\x10\x00\x04\xcb\x00\x71\x01"
	conn, err := net.ListenPacket("udp4", args[0])
	if err != nil {
		return err
	}
	batches, messages := ipv4.NewPacketConn(conn), make([]ipv4.Message, 32)
	for i := range messages {
		messages[i].Buffers = [][]byte{make([]byte, 512)}
	}
	for {
		n, err := batches.ReadBatch(messages, 0)
		if err != nil {
			return err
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

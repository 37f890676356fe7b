package main

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
)

// parse is proxy for requests, but reads and writes each message with net/http, and hashes each record as a chain needs.
func parse(args []string) error { return accept(args, forward) }

func forward(client net.Conn, log *os.File) {
	defer client.Close()
	requests, toClient := bufio.NewReader(client), bufio.NewWriter(client)
	r, err := http.ReadRequest(requests)
	if err != nil {
		return
	}
	server, err := dialSite([]byte(r.Host), 80)
	if err != nil {
		return
	}
	defer server.Close()
	replies, toServer := bufio.NewReader(server), bufio.NewWriter(server)
	for ; err == nil; r, err = http.ReadRequest(requests) {
		sum := sha256.Sum256(record)
		_, _ = log.Write(append(sum[:], record[len(sum):]...))
		runtime.Gosched()
		if errors.Join(r.Write(toServer), toServer.Flush()) != nil {
			return
		}
		runtime.Gosched()
		reply, err := http.ReadResponse(replies, r)
		if err != nil {
			return
		}
		runtime.Gosched()
		_, _ = toClient.WriteString("HTTP/1.1 " + reply.Status + "\r\n")
		_ = reply.Header.Write(toClient)
		_, _ = toClient.WriteString("\r\n")
		_, _ = io.Copy(toClient, reply.Body)
		_, _ = reply.Body.Close(), toClient.Flush()
	}
}

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"

	"github.com/miekg/dns"

	"postern/firewall"
	"postern/internal/net/packet"
	"postern/internal/net/socket"
	"postern/internal/sandbox"
	"postern/internal/sandbox/view"
)

// gate runs a command in postern's sandbox, behind a gate that has no policy: each queued packet
// is let through unread, and each connection is relayed.
func gate(args []string) error {
	return wrap(args, func(queries *net.UDPConn) { _ = dns.ActivateAndServe(nil, queries, dns.HandlerFunc(askHost)) })
}

func wrap(args []string, resolver func(*net.UDPConn)) error {
	links := sandbox.Gates()
	box, err := sandbox.Launch(args[1:], []firewall.Ruleset{links[0].Ruleset(), links[1].Ruleset()}, false)
	if err != nil {
		return err
	}
	defer box.Close()
	etc, _ := sandbox.Etc(links[0].Address)
	files, err := view.Plan(view.Request{Command: args[1], Path: os.Getenv("PATH"), Etc: etc})
	if err != nil {
		return err
	}
	box.Configure(files, os.Environ())
	if err := errors.Join(openGate(box.Gate, links[0], args[0], resolver), box.Ready()); err != nil {
		return err
	}
	if err := box.Start(); err != nil {
		return err
	}
	status, err := box.Wait()
	if err == nil && status != 0 {
		return fmt.Errorf("%s failed", args[1])
	}
	return err
}

func openGate(namespace socket.Namespace, link firewall.Gate, logPath string, resolver func(*net.UDPConn)) error {
	log, noLog := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	queries, noResolver := namespace.ListenUDP(netip.AddrPortFrom(link.Address, 53), true)
	listener, noRelay := namespace.ListenTCP(netip.AddrPortFrom(link.Address, link.RelayPort), true)
	queue, noQueue := firewall.OpenQueue(namespace)
	if err := errors.Join(noLog, noResolver, noRelay, noQueue); err != nil {
		return err
	}
	go resolver(queries)
	queue.Serve(func(_ packet.Packet, answer func(packet.Fate)) { answer(packet.Relay) }, func(int) {})
	new(socket.Loops).Accept(listener, func(client *net.TCPConn) { go relayFlow(client, log) })
	return nil
}

// askHost passes a lookup on.
func askHost(client dns.ResponseWriter, query *dns.Msg) {
	host, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		return
	}
	if reply, err := dns.ExchangeContext(context.Background(), query, net.JoinHostPort(host.Servers[0], host.Port)); err == nil {
		_ = client.WriteMsg(reply)
	}
}

func relayFlow(client net.Conn, log *os.File) {
	defer client.Close()
	_, _ = log.Write(record)
	runtime.Gosched()
	server, err := (&net.Dialer{Control: socket.AckWithData}).Dial("tcp4", client.LocalAddr().String())
	if err != nil {
		return
	}
	defer server.Close()
	passBoth(client, server, log)
}

package firewall

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

const (
	aliveSeconds = 3
	maxEntries   = 1 << 21
)

// KeepAliveInterval is how often KeepAlive must be called.
const KeepAliveInterval = 500 * time.Millisecond

func (g *Gateway) create(purpose string) error {
	options := netlink.IpsetCreateOptions{Replace: true, Family: uint8(g.family()), MaxElements: maxEntries}
	options.Skbinfo = purpose == outboundMarksSet || purpose == inboundMarksSet
	if purpose == aliveSet || options.Skbinfo {
		options.Timeout = new(uint32(aliveSeconds))
	}
	if err := netlink.IpsetCreate(g.set(purpose), "hash:net", options); err != nil {
		return fmt.Errorf("cannot make the ipset %s: %w: the kernel needs the module ip_set_hash_net", g.set(purpose), err)
	}
	return nil
}

func (g *Gateway) createSets() error {
	return errors.Join(g.create(aliveSet), g.create(allowedSet), g.create(outboundMarksSet), g.create(inboundMarksSet))
}

func (g *Gateway) destroySets() (err error) {
	for _, purpose := range []string{aliveSet, allowedSet, nextSet, outboundMarksSet, inboundMarksSet} {
		if failed := netlink.IpsetDestroy(g.set(purpose)); !errors.Is(failed, unix.ENOENT) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

func (g *Gateway) everything() netip.Prefix { return netip.PrefixFrom(g.Address, 0).Masked() }

// fill adds the CIDRs of the gateway's family. A set cannot hold a /0, so that goes in as two halves.
func (g *Gateway) fill(purpose string, prefixes ...netip.Prefix) error {
	handle, err := netlink.NewHandle(unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer handle.Close()
	for _, prefix := range prefixes {
		parts := []netip.Prefix{prefix}
		if prefix.Bits() == 0 {
			parts = []netip.Prefix{netip.PrefixFrom(prefix.Addr(), 1), netip.PrefixFrom(netipx.PrefixLastIP(prefix), 1).Masked()}
		}
		for _, part := range parts {
			if part.Addr().Is6() != g.Address.Is6() {
				continue
			}
			if err := handle.IpsetAdd(g.set(purpose), &netlink.IPSetEntry{IP: part.Addr().AsSlice(), CIDR: uint8(part.Bits()), Replace: true}); err != nil {
				return fmt.Errorf("cannot add %s to the ipset %s: %w", part, g.set(purpose), err)
			}
		}
	}
	return nil
}

// lacks reports whether the set of allowed CIDRs has lost the first that it should hold, as after a flush.
func (g *Gateway) lacks(allowed []netip.Prefix) bool {
	i := slices.IndexFunc(allowed, func(p netip.Prefix) bool { return p.Addr().Is6() == g.Address.Is6() })
	if i < 0 {
		return false
	}
	held, err := netlink.IpsetTest(g.set(allowedSet), &netlink.IPSetEntry{IP: allowed[i].Addr().AsSlice()})
	return err == nil && !held
}

// KeepAlive lets the kernel forward for a few seconds more.
func (g *Gateway) KeepAlive() error { return g.fill(aliveSet, g.everything()) }

// Halt stops forwarding at once.
func (g *Gateway) Halt() error { return netlink.IpsetFlush(g.set(aliveSet)) }

// Stage prepares the CIDRs outside which the kernel will start no forwarded flow. It changes nothing yet.
func (g *Gateway) Stage(allowed []netip.Prefix) error {
	if err := errors.Join(g.create(nextSet), netlink.IpsetFlush(g.set(nextSet))); err != nil {
		return err
	}
	return g.fill(nextSet, allowed...)
}

// Commit puts the staged CIDRs in force, in one step.
func (g *Gateway) Commit() error {
	return errors.Join(netlink.IpsetSwap(g.set(allowedSet), g.set(nextSet)), netlink.IpsetFlush(g.set(nextSet)))
}

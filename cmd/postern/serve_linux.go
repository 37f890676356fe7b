package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"postern/cmd/internal/cli"
	"postern/internal/supervisor"
	"postern/internal/supervisor/gateway"
)

func serveCommand() *cobra.Command {
	s := gateway.Serve{Logger: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	var maxSize string
	command := &cobra.Command{
		Use:   "serve --policy PATH [flags]",
		Short: "Filter a network segment as its gateway, or serve as a plain proxy and resolver",
		Long: `Filter a network segment as its gateway, or serve as a plain proxy and resolver.

With --interface the clients need no settings, and the segment stays closed after
postern stops. SIGHUP reloads the policy. The exit status is 125 on any failure.`,
		Example: `  sudo postern serve --policy lab.hcl --interface eth1 --masquerade
  postern serve --policy lab.hcl --listen-proxy 127.0.0.1:3128 --listen-dns 127.0.0.1:5353`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			size, err := humanize.ParseBytes(maxSize)
			switch {
			case err != nil || int64(size) < 0 || s.Log.Options.Keep < 0:
				return errors.New("write --audit-max-size as a size such as 100MB, and --audit-keep as a number from 0")
			case s.Input.Paths == nil && s.Input.Allow == nil && !s.Monitor:
				return errors.New("no policy to enforce: name one with --policy")
			case s.Interfaces == nil && s.ListenProxy == "" && s.ListenDNS == "":
				return errors.New("nothing to serve: add --interface, --listen-proxy or --listen-dns")
			case s.Interfaces == nil && s.Masquerade:
				return errors.New("--masquerade is for a gateway: add --interface")
			case s.Interfaces == nil && s.Routed != nil:
				return errors.New("--routed is for a gateway: add --interface, or use --clients for a plain proxy")
			case s.Etcd.URLs == nil && (s.Etcd.CA+s.Etcd.Cert+s.Etcd.Key != "" || command.Flags().Changed("etcd-prefix")):
				return errors.New("there is no etcd to speak to: add --etcd")
			case s.Interfaces == nil && s.Marks != 0:
				return errors.New("--mark-mask is for a gateway: add --interface")
			}
			s.Log.Options.MaxSize = int64(size)
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed log is an error to report, not a death
			ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			s.Hangups = hangups
			if s.Policy, err = supervisor.Load(s.Input, remark); err == nil {
				err = s.Do(ctx)
			}
			return cli.Failure(cli.StatusFailed, err)
		},
	}
	policyFlags(command, &s.Input)
	flags := command.Flags()
	flags.StringArrayVar(&s.Interfaces, "interface", nil, "be the gateway of the segment on the interface with this `name`")
	flags.BoolVar(&s.Masquerade, "masquerade", false, "give forwarded flows this machine's address")
	flags.BoolVar(&s.Monitor, "monitor", false, "let through, and record, whatever lacks only a rule")
	flags.StringArrayVar(&s.Routed, "routed", nil, "take the addresses in this `CIDR` for clients behind a further router or a tunnel")
	flags.StringArrayVar(&s.Etcd.URLs, "etcd", nil, "share quarantine, approvals and taints with other nodes through the etcd member at this `URL`")
	flags.Var((*cli.Word)(&s.Etcd.CA), "etcd-ca", "trust the CA in this `file` for etcd")
	flags.Var((*cli.Word)(&s.Etcd.Cert), "etcd-cert", "show etcd the certificate in this `file`")
	flags.Var((*cli.Word)(&s.Etcd.Key), "etcd-key", "read that certificate's key from this `file`")
	flags.StringVar(&s.Etcd.Prefix, "etcd-prefix", "postern", "keep this group of nodes' keys under this `name`")
	flags.Var(&s.Marks, "mark-mask", "use these four adjacent bits of packets' and connections' marks")
	flags.StringVar(&s.ListenProxy, "listen-proxy", "", "be an HTTP, CONNECT and SOCKS5 proxy at this `address`")
	flags.StringVar(&s.ListenDNS, "listen-dns", "", "be a resolver at this `address`")
	flags.StringArrayVar(&s.Clients, "clients", nil, "let this `CIDR` use the proxy and the resolver")
	flags.StringVar(&s.Metrics, "metrics", "", "serve /metrics, /healthz and /readyz at this `address`")
	cli.AuditFlags(command, &s.Log.Path, &s.Log.Key, &s.Log.Spool)
	flags.StringVar(&maxSize, "audit-max-size", "100MB", "set the audit log aside at this `size`; 0 never does")
	flags.IntVar(&s.Log.Options.Keep, "audit-keep", 0, "keep this many of the logs that were set aside (default: all)")
	flags.StringVar(&s.Control, "control", "", cli.ControlUsage+" (default: /run/postern/control.sock, or under $XDG_RUNTIME_DIR)")
	flags.Var((*cli.Word)(&s.CA), "ca", "inspect with the CA in this `file`, a copy of a state folder's ca.key, and never make one")
	flags.StringVar(&s.State, "state", "", "keep quarantine and the CA in this `folder` (default: quarantine in /var/lib/postern for a gateway, else in memory; the CA as for ca export)")
	return command
}

func firewallCommand() *cobra.Command {
	command := cli.Group("firewall", "Close a segment, or remove a gateway's rules, while serve is not running")
	var interfaces []string
	closeSegment := &cobra.Command{
		Use:   "close --interface NAME...",
		Short: "Let nothing cross the segment until serve starts",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if interfaces == nil {
				return errors.New("no segment to close: add --interface")
			}
			return cli.Failure(cli.StatusNo, gateway.CloseSegment(interfaces))
		},
	}
	closeSegment.Flags().StringArrayVar(&interfaces, "interface", nil, "the `name` of the segment's interface, which need not exist yet")
	command.AddCommand(closeSegment, &cobra.Command{
		Use:   "remove",
		Short: "Remove all of postern's rules, which leaves the segment unfiltered",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			err := gateway.RemoveRules()
			if err == nil {
				fmt.Fprintln(os.Stderr, "postern: the rules are gone. Forwarding is as it was: sysctl net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0 turns it off")
			}
			return cli.Failure(cli.StatusNo, err)
		},
	})
	return command
}

package rules

import (
	"net/url"
	"path/filepath"
	"strings"

	"postern/rules/internal/syntax"
)

// Alert is an alert block. It has one of Webhook, WebhookFile, Command and Syslog.
type Alert struct {
	Name string
	// On holds some of "kill", "ask", "deny" and "fault".
	On      []string
	Webhook *url.URL
	// WebhookFile holds the URL, and HeaderFile further headers. Both are absolute paths.
	WebhookFile, HeaderFile string
	// Format is that of a webhook's body: "slack", "teams", or else the audit record.
	Format string
	// Command is run in Folder, which holds the block's file.
	Command []string
	Folder  string
	// Syslog has the scheme udp, tcp, tls or unix.
	Syslog *url.URL
}

// Alerts lists the alert blocks.
func (p *Policy) Alerts() []Alert { return p.alerts }

func (d *decoder) alert(b block) {
	a := Alert{Name: b.label, On: []string{"kill", "ask", "fault"}}
	a.Folder, _ = filepath.Abs(filepath.Dir(b.DefRange().Filename)) // with no working directory, the command fails and says so
	receivers := 0
	d.attributes(b, attributes{
		"on": func(v syntax.Value) {
			a.On = syntax.Some(d.Reader, v, parseChoice("an occasion", "kill", "ask", "deny", "fault"))
		},
		"webhook": func(v syntax.Value) {
			a.Webhook, _ = syntax.One(d.Reader, v, parseWebhook)
			receivers++
		},
		"webhook_file": func(v syntax.Value) {
			a.WebhookFile = d.relativePath(v)
			receivers++
		},
		"header_file": func(v syntax.Value) { a.HeaderFile = d.relativePath(v) },
		"format": func(v syntax.Value) {
			a.Format, _ = syntax.One(d.Reader, v, parseChoice("a format", "json", "slack", "teams"))
		},
		"command": func(v syntax.Value) {
			a.Command = syntax.Some(d.Reader, v, asIs)
			if len(a.Command) > 0 && a.Command[0] == "" {
				d.Report(v.Range, "a command must begin with the name of its program", `write one such as ["logger", "-t", "postern"]`)
			}
			receivers++
		},
		"syslog": func(v syntax.Value) {
			if v.Kind == syntax.Bool {
				v.Kind = syntax.String
			}
			a.Syslog, _ = syntax.One(d.Reader, v, parseSyslog)
			receivers++
		},
	})
	if receivers != 1 {
		d.Report(b.DefRange(), "an alert needs exactly one of webhook, command and syslog", "make one block for each receiver; webhook_file stands for webhook")
	}
	for _, word := range []string{"format", "header_file"} {
		if b.has(word) && !b.has("webhook") && !b.has("webhook_file") {
			d.Report(b.Body.Attributes[word].NameRange, word+" is for a webhook", "remove it")
		}
	}
	d.policy.alerts = append(d.policy.alerts, a)
}

// parseWebhook does not quote the URL, which often is a secret.
func parseWebhook(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, syntax.Mistake{Cause: "this is not an http or https URL", Fix: `write one such as "https://alerts.example.com/hook"`}
	}
	return u, nil
}

func parseSyslog(text string) (*url.URL, error) {
	if text == "true" {
		text = "unix:///dev/log"
	}
	u, err := url.Parse(text)
	switch {
	case err == nil && u.Scheme == "unix" && u.Host == "" && u.Path != "":
		return u, nil
	case err != nil || u.Scheme != "udp" && u.Scheme != "tcp" && u.Scheme != "tls" || u.Hostname() == "" || u.Path != "":
		return nil, syntax.Wrong(text, "is not a syslog server", `write true for this machine's, or "udp://host:514", "tcp://host:514", "tls://host:6514" or "unix:///path"`)
	case u.Port() == "" && u.Scheme == "tls":
		u.Host = strings.TrimSuffix(u.Host, ":") + ":6514"
	case u.Port() == "":
		u.Host = strings.TrimSuffix(u.Host, ":") + ":514"
	}
	return u, nil
}

package alert

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"postern/internal/audit"
	"postern/internal/plain"
	"postern/rules"
)

// webhook keeps the URL out of its errors, since it often is a secret.
func webhook(h hook, roots func() *x509.CertPool) func(context.Context, audit.Record, []byte) error {
	return func(ctx context.Context, record audit.Record, line []byte) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, h.to.String(), bytes.NewReader(h.body(record, line)))
		if err != nil {
			return errors.Unwrap(err)
		}
		request.Header = h.header.Clone()
		transport := &http.Transport{DisableKeepAlives: true}
		if h.to.Scheme == "https" {
			transport.TLSClientConfig = &tls.Config{RootCAs: roots()}
		}
		client := http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
		reply, err := client.Do(request)
		if err != nil {
			return errors.Unwrap(err)
		}
		defer reply.Body.Close()
		switch status := reply.StatusCode; {
		case status/100 == 2:
			return nil
		case status >= 500, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout:
			return fmt.Errorf("the server answered %d", status)
		default:
			return fmt.Errorf("the server answered %d, %w", status, errFinal)
		}
	}
}

// syslog dials by itself, since log/syslog can hang without limit.
func syslog(to *url.URL, roots func() *x509.CertPool) func(context.Context, audit.Record, []byte) error {
	const auth, critical, warning = 4 << 3, 2, 4
	return func(ctx context.Context, record audit.Record, line []byte) error {
		priority := auth + warning
		if record.Verdict == "kill" {
			priority = auth + critical
		}
		host, _ := os.Hostname()
		network, address := to.Scheme, to.Host
		head := fmt.Sprintf("<%d>1 %s %s postern %d - - ", priority, record.Time.Format("2006-01-02T15:04:05.000000Z07:00"), host, os.Getpid())
		if network == "unix" { // the local daemons read only the older form
			network, address, head = "unixgram", to.Path, fmt.Sprintf("<%d>postern[%d]: ", priority, os.Getpid())
		}
		dial := new(net.Dialer).DialContext
		if network == "tls" { // there a message follows its length
			line = bytes.TrimSuffix(line, []byte("\n"))
			network, head = "tcp", fmt.Sprint(len(head)+len(line), " ", head)
			dial = (&tls.Dialer{Config: &tls.Config{RootCAs: roots()}}).DialContext
		}
		conn, err := dial(ctx, network, address)
		if err != nil {
			return err
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_, err = conn.Write(append([]byte(head), line...))
		return err
	}
}

type command struct {
	rules.Alert
	program string
	files   []string
}

// findCommand settles which program is meant before any client could plant another.
func findCommand(a rules.Alert) (c command, err error) {
	c = command{Alert: a, program: a.Command[0]}
	inFolder := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(a.Folder, path)
	}
	if strings.Contains(c.program, "/") {
		c.program = inFolder(c.program)
	}
	if c.program, err = exec.LookPath(c.program); err != nil {
		return c, fmt.Errorf("%w: name a program on PATH, or its path from the policy's folder", err)
	}
	c.files = []string{c.program}
	for _, word := range a.Command[1:] {
		if info, err := os.Stat(inFolder(word)); err == nil && info.Mode().IsRegular() {
			c.files = append(c.files, inFolder(word))
		}
	}
	return c, nil
}

// head keeps the start of what a command says.
type head struct{ text []byte }

func (h *head) Write(data []byte) (int, error) {
	h.text = append(h.text, data[:min(len(data), 200-len(h.text))]...)
	return len(data), nil
}

func (c command) run(ctx context.Context, _ audit.Record, line []byte) error {
	process, said := exec.CommandContext(ctx, c.program, c.Command[1:]...), new(head)
	process.Dir, process.Stdin, process.Stderr, process.WaitDelay = c.Folder, bytes.NewReader(line), said, time.Second
	// In a group of its own, it is out of reach of Ctrl-C and can be ended whole.
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	process.Cancel = func() error { return syscall.Kill(-process.Process.Pid, syscall.SIGKILL) }
	if err := process.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("%w %s", err, plain.Text(strings.TrimSpace(string(said.text))))
	}
	return nil
}

package alert

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/textproto"
	"net/url"
	"os"
	"strconv"
	"strings"

	"postern/internal/audit"
	"postern/internal/plain"
	"postern/internal/reason"
	"postern/rules"
)

// maxFile is far more than a URL or some headers take.
const maxFile = 64 << 10

// hook is where a webhook goes.
type hook struct {
	to     *url.URL
	header http.Header
	format string
}

// readHook quotes nothing of the files, which are secrets.
func readHook(a rules.Alert) (h hook, err error) {
	h = hook{to: a.Webhook, header: http.Header{}, format: a.Format}
	if a.WebhookFile != "" {
		text, err := readFile(a.WebhookFile)
		if err != nil {
			return h, err
		}
		h.to, err = url.Parse(text)
		if err != nil || h.to.Scheme != "http" && h.to.Scheme != "https" || h.to.Hostname() == "" {
			return h, errors.New(a.WebhookFile + " does not hold one http or https URL: write that alone in it")
		}
	}
	if a.HeaderFile != "" {
		text, err := readFile(a.HeaderFile)
		if err != nil {
			return h, err
		}
		fields, err := textproto.NewReader(bufio.NewReader(strings.NewReader(text + "\n\n"))).ReadMIMEHeader()
		if err != nil || len(fields) == 0 {
			return h, errors.New(a.HeaderFile + ` does not hold headers: write one on each line, such as "Authorization: Bearer TOKEN"`)
		}
		h.header = http.Header(fields)
	}
	h.header.Set("Content-Type", "application/json")
	return h, nil
}

func readFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(plain.Reader(file), maxFile))
	lines := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	var kept []string
	for _, line := range lines {
		if trimmed := strings.TrimSpace(line); trimmed != "" {
			kept = append(kept, trimmed)
		}
	}
	return strings.Join(kept, "\n"), err
}

// body puts a client's text only where the chat reads no markup, so that it can neither mention anyone nor make a link.
func (h hook) body(r audit.Record, line []byte) []byte {
	host, _ := os.Hostname()
	title, _ := json.Marshal(fmt.Sprintf("postern on %s: %s", host, eventOf(r))) // a string always encodes
	words, _ := json.Marshal(describe(r))
	switch h.format {
	case "slack":
		return fmt.Appendf(nil, `{"text":%s,"unfurl_links":false,"unfurl_media":false,"blocks":[{"type":"header","text":{"type":"plain_text","text":%[1]s}},`+
			`{"type":"section","text":{"type":"plain_text","emoji":false,"text":%s}}]}`, title, words)
	case "teams":
		return fmt.Appendf(nil, `{"type":"message","attachments":[{"contentType":"application/vnd.microsoft.card.adaptive","content":{"type":"AdaptiveCard","version":"1.2",`+
			`"body":[{"type":"RichTextBlock","inlines":[{"type":"TextRun","weight":"bolder","text":%s}]},{"type":"RichTextBlock","inlines":[{"type":"TextRun","text":%s}]}]}}]}`, title, words)
	}
	return line
}

func describe(r audit.Record) string {
	address, _ := r.Address.MarshalText() // empty if there is none
	subject := strings.TrimSpace(r.Method + " " + cmp.Or(r.Name, string(address), r.Tool))
	if r.Port != 0 {
		subject += ":" + strconv.Itoa(int(r.Port))
	}
	// A name may be the very data that was to leave, and a chat would fetch a preview of it.
	subject = strings.ReplaceAll(subject+r.Path, ".", "[.]")
	why := cmp.Or(reason.Sentence(rules.Reason(r.Reason)), r.Reason)
	if r.DryRun {
		why += " (dry run)"
	}
	var lines []string
	for _, part := range [][2]string{{"Session", r.Session}, {"Attempt", subject}, {"Why", why}, {"Rule", r.Rule}, {"Detail", r.Detail}} {
		if part[1] != "" {
			lines = append(lines, part[0]+": "+plain.Clip(plain.Text(part[1]), 500))
		}
	}
	return strings.Join(append(lines, fmt.Sprintf("Record %d, at %s", r.Seq, r.Time.UTC().Format("2006-01-02 15:04:05 UTC"))), "\n")
}

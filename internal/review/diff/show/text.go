package show

import (
	"fmt"
	"io"
	"strings"
)

// maxComment keeps a page within what a comment on a pull request may hold.
const maxComment = 55_000

func (i item) String() string {
	text := "- " + i.text + "\n"
	if i.widens {
		text = "+" + text[1:]
	}
	for _, d := range i.details {
		text += fmt.Sprintf("    %-11s %s\n", d[0]+":", d[1])
	}
	return text
}

func leftOut(n int) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf("... and %d more; --limit 0 shows all\n", n)
}

// Text writes the page for a terminal.
func (p *Page) Text(out io.Writer) error {
	var b strings.Builder
	for _, s := range p.sections() {
		b.WriteString(s.title + "\n")
		for _, i := range s.items {
			b.WriteString(i.String())
		}
		b.WriteString(leftOut(s.more) + "\n")
	}
	_, err := io.WriteString(out, b.String()+p.verdict()+"\n")
	return err
}

// Markdown writes the page for a pull request. All that a policy or a log says is
// inside code blocks, and none of it can begin a line, and so none can end a block.
func (p *Page) Markdown(out io.Writer) error {
	var b strings.Builder
	b.WriteString("### Policy diff\n\n**" + p.verdict() + "**\n")
	for _, s := range p.sections() {
		b.WriteString("\n#### " + s.title + "\n")
		if len(s.items) == 0 {
			continue
		}
		b.WriteString("\n```diff\n")
		for _, i := range s.items {
			if text := i.String(); p.limit == 0 || b.Len()+len(text) <= maxComment {
				b.WriteString(text)
			} else {
				s.more++
			}
		}
		b.WriteString(leftOut(s.more) + "```\n")
	}
	_, err := io.WriteString(out, b.String())
	return err
}

package passage

import (
	"slices"
	"strings"

	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"

	"postern/internal/plain"
)

const maxHeadingBytes = 120

type heading struct {
	level int
	name  string
	// start is the offset of the heading's line.
	start int
}

// sections cuts Markdown so that no passage crosses a heading.
func sections(source, markdown string) []Passage {
	var passages []Passage
	var trail [6]string
	line, current := 1, heading{}
	for _, next := range append(headings(markdown), heading{start: len(markdown)}) {
		section := markdown[current.start:next.start]
		// A bare heading lives on in the titles of the sections below it.
		_, body, _ := strings.Cut(section, "\n")
		if current.level == 0 || next.level <= current.level || strings.Trim(body, "=- \n") != "" {
			names := slices.DeleteFunc(slices.Clone(trail[:current.level]), func(name string) bool { return name == "" })
			passages = append(passages, cut(Passage{Source: source, Line: line, Title: strings.Join(names, " > ")}, section)...)
		}
		line += strings.Count(section, "\n")
		current = next
		if current.level > 0 {
			clear(trail[current.level:])
			trail[current.level-1] = plain.Clip(current.name, maxHeadingBytes)
		}
	}
	return passages
}

func headings(markdown string) []heading {
	// The line that closes front matter would make a heading of the line above it.
	skip := 0
	if strings.HasPrefix(markdown, "---\n") && !strings.HasPrefix(markdown, "---\n\n") {
		skip = strings.Index(markdown, "\n---\n") + 1
	}
	// Lists and quotations are left out: they hold no sections, and only they can nest without bound.
	blocks := parser.NewParser(parser.WithBlockParsers(
		util.Prioritized(parser.NewSetextHeadingParser(), 1),
		util.Prioritized(parser.NewThematicBreakParser(), 2),
		util.Prioritized(parser.NewCodeBlockParser(), 3),
		util.Prioritized(parser.NewATXHeadingParser(), 4),
		util.Prioritized(parser.NewFencedCodeBlockParser(), 5),
		util.Prioritized(parser.NewHTMLBlockParser(), 6),
		util.Prioritized(parser.NewParagraphParser(), 7),
	))
	var found []heading
	for node := blocks.Parse(text.NewReader([]byte(markdown[skip:]))).FirstChild(); node != nil; node = node.NextSibling() {
		if h, ok := node.(*ast.Heading); ok && h.Lines().Len() == 1 {
			name := h.Lines().At(0)
			start, stop := skip+name.Start, skip+name.Stop
			found = append(found, heading{h.Level, strings.TrimSpace(markdown[start:stop]), strings.LastIndexByte(markdown[:start], '\n') + 1})
		}
	}
	return found
}

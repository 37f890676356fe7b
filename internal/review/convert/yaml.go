package convert

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxDepth = 64
	// maxValues bounds a file with its aliases expanded.
	maxValues = 1_000_000
	// maxKeys bounds one mapping, since the library compares every pair of keys.
	maxKeys = 500
)

// documents parses YAML, and so JSON too. It leaves out empty documents.
func (i *importer) documents(text []byte) (list []*yaml.Node) {
	decoder, room := yaml.NewDecoder(bytes.NewReader(text)), maxValues
	for i.err == nil {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			if list == nil {
				i.fail(1, "this file is empty: name one in the %s format", i.Format)
			}
			return list
		case err != nil:
			i.failToParse(1, err)
		default:
			i.measure(&document, 0, &room)
			if given(document.Content[0]) {
				list = append(list, document.Content[0])
			}
		}
	}
	return nil
}

func (i *importer) failToParse(line int, err error) {
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	if typed := new(yaml.TypeError); errors.As(err, &typed) {
		cause = typed.Errors[0]
	}
	if number, rest, found := strings.Cut(strings.TrimPrefix(cause, "line "), ": "); found {
		if n, err := strconv.Atoi(number); err == nil {
			line, cause = n, rest
		}
	}
	i.fail(line, "%s: correct the file's syntax", cause)
}

func (i *importer) measure(n *yaml.Node, depth int, room *int) {
	*room--
	switch {
	case i.err != nil:
	case depth > maxDepth:
		i.fail(n.Line, "this is nested more than %d deep: flatten it", maxDepth)
	case *room < 0:
		i.fail(n.Line, "with its aliases expanded, the file has more than %d values: split it", maxValues)
	case n.Kind == yaml.MappingNode && len(n.Content) > 2*maxKeys:
		i.fail(n.Line, "this mapping has more than %d keys: remove those that are not needed", maxKeys)
	case n.Alias != nil:
		i.measure(n.Alias, depth+1, room)
	default:
		for _, child := range n.Content {
			i.measure(child, depth+1, room)
		}
	}
}

func (i *importer) onlyDocument(text []byte) *yaml.Node {
	list := i.documents(text)
	if len(list) > 1 {
		i.fail(list[1].Line, "a %s file holds one document: split it", i.Format)
	}
	if i.err != nil {
		return nil
	}
	return list[0]
}

func given(n *yaml.Node) bool { return n != nil && n.ShortTag() != "!!null" }

func resolved(n *yaml.Node) *yaml.Node {
	if n.Alias != nil {
		return n.Alias
	}
	return n
}

// fields reads a mapping, less its nulls. Given the known keys it refuses any
// other, because a misspelt limit that was passed over would allow more.
func (i *importer) fields(n *yaml.Node, known ...string) map[string]*yaml.Node {
	if !given(n) || i.err != nil {
		return nil
	}
	var decoded map[string]yaml.Node
	if n.Kind != yaml.MappingNode {
		i.fail(n.Line, "expected keys with values here: check the indentation, and that the file is in the %s format", i.Format)
	} else if err := n.Decode(&decoded); err != nil {
		i.failToParse(n.Line, err)
	}
	fields := map[string]*yaml.Node{}
	for _, key := range slices.Sorted(maps.Keys(decoded)) {
		value := decoded[key]
		if known != nil && !slices.Contains(known, key) {
			i.fail(value.Line, "unknown key %.80q: use one of %s", key, strings.Join(known, ", "))
		}
		if given(&value) {
			fields[key] = resolved(&value)
		}
	}
	return fields
}

func (i *importer) items(n *yaml.Node) (list []*yaml.Node) {
	if n == nil {
		return nil
	}
	if n.Kind != yaml.SequenceNode {
		i.fail(n.Line, "expected a list here: put the entries in [ ]")
		return nil
	}
	for _, item := range n.Content {
		if !given(item) {
			i.fail(item.Line, "this entry is empty: fill it in, or remove it")
		}
		list = append(list, resolved(item))
	}
	return list
}

func (i *importer) text(n *yaml.Node) string {
	if n == nil {
		return ""
	}
	if n.Kind != yaml.ScalarNode {
		i.fail(n.Line, "expected a single value here: remove the list or the keys")
	}
	return strings.TrimSpace(n.Value)
}

func (i *importer) texts(n *yaml.Node) (list []string) {
	for _, item := range i.items(n) {
		list = append(list, i.text(item))
	}
	return list
}

func (i *importer) number(n *yaml.Node, highest int) int {
	text := i.text(n)
	whole, fraction, _ := strings.Cut(text, ".") // JSON writers give 120 as 120.0
	value, err := strconv.Atoi(whole)
	if err != nil || strings.Trim(fraction, "0") != "" || value < 1 || value > highest || text[0] == '0' { // YAML reads a leading zero as octal
		i.fail(n.Line, "%.80q is not a whole number from 1 to %d: write one, with no leading zero", text, highest)
	}
	return value
}

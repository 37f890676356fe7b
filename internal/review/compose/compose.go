// Package compose writes policies for people to read. It must never let a value
// or a comment become anything else, nor hand out a policy that does not load.
package compose

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"postern/internal/lang/outline"
	"postern/internal/plain"
	"postern/rules"
)

const (
	// maxInline is the longest list that stays on one line.
	maxInline = 80
	// maxLabel leaves room for a number within what a rule's name may be.
	maxLabel = 100
)

// File is a policy in the making. The zero File is empty.
type File struct {
	text strings.Builder
	// labels holds, for each label that is taken, the last number tried after it.
	labels map[string]int
	beside *File
}

// Beside is for blocks that the file refers to, but that are in another.
func (f *File) Beside() *File {
	if f.beside == nil {
		f.beside = new(File)
	}
	return f.beside
}

// Label returns a label like the wanted one, and never the same one twice.
func (f *File) Label(wanted string) string {
	wanted = strings.TrimLeft(plain.Clip(plain.Text(wanted), maxLabel), "- ")
	label := wanted
	for f.labels[label] > 0 {
		f.labels[wanted]++
		label = fmt.Sprintf("%s-%d", wanted, f.labels[wanted])
	}
	f.Reserve(label)
	return label
}

// Reserve keeps Label from returning a label that is used elsewhere.
func (f *File) Reserve(label string) {
	if f.labels == nil {
		f.labels = map[string]int{}
	}
	f.labels[label] = 1
}

// Comment writes one line of comment.
func (f *File) Comment(format string, args ...any) {
	f.text.WriteString("# " + plain.Text(fmt.Sprintf(format, args...)) + "\n")
}

// String is what has been written, before it is formatted.
func (f *File) String() string { return f.text.String() }

// Gap writes an empty line.
func (f *File) Gap() { f.text.WriteString("\n") }

// Block writes a block, whose label may be empty.
func (f *File) Block(kind, label string, body func()) {
	if label != "" {
		kind += " " + Quote(label)
	}
	f.text.WriteString(kind + " {\n")
	body()
	f.text.WriteString("}\n")
}

// Set writes an attribute. The expression is HCL, so text must come through Quote.
func (f *File) Set(name, expression string) { f.text.WriteString(name + " = " + expression + "\n") }

// Strings writes a list, unless it is empty.
func (f *File) Strings(name string, values []string) {
	var quoted []string
	for _, value := range values {
		quoted = append(quoted, Quote(value))
	}
	f.list(name, quoted)
}

// Ports writes the ports of a rule, unless there are none.
func (f *File) Ports(ports []outline.PortRange) {
	var entries []string
	for _, r := range ports {
		if r.Low == r.High {
			entries = append(entries, strconv.Itoa(int(r.Low)))
		} else {
			entries = append(entries, fmt.Sprintf(`"%d-%d"`, r.Low, r.High))
		}
	}
	f.list("ports", entries)
}

func (f *File) list(name string, entries []string) {
	if inline := strings.Join(entries, ", "); len(inline) > maxInline && len(entries) > 1 {
		f.Set(name, "[\n"+strings.Join(entries, ",\n")+",\n]")
	} else if inline != "" {
		f.Set(name, "["+inline+"]")
	}
}

// Quote makes an HCL string of any text.
func Quote(text string) string { return string(hclwrite.TokensForValue(cty.StringVal(text)).Bytes()) }

// Load formats the file and compiles it. Errors refer to it by the given name.
func (f *File) Load(name string) ([]byte, *rules.Policy, error) {
	text := hclwrite.Format([]byte(f.text.String()))
	policy, err := rules.Load(rules.Input{Texts: map[string][]byte{name: text, "beside " + name: []byte(f.Beside().text.String())}})
	if err != nil {
		return nil, nil, err
	}
	return text, policy, nil
}

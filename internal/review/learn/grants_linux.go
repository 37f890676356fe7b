package learn

import (
	"regexp"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"

	"postern/internal/lang/outline"
	"postern/internal/review/compose"
)

// Grants writes the blocks that would give a command what it lacked. A file holds one
// block of each kind, so a second is written as a comment. What the file names already is left out.
func (f *File) Grants(lacks []outline.Lack) (text []byte) {
	values := map[string][]string{}
	for _, lack := range lacks {
		if quoted := compose.Quote(lack.Value); lack.Value == "" || !strings.Contains(string(f.before), quoted) {
			values[lack.Flag] = append(values[lack.Flag], quoted)
		}
	}
	list := func(attribute, flag string) string {
		if values[flag] == nil {
			return ""
		}
		return attribute + " = [" + strings.Join(values[flag], ", ") + "]\n"
	}
	files := list("read", "--read")
	if values["--repository"] != nil && !strings.Contains(string(f.before), "repository = true") {
		files += "repository = true\n"
	}
	for _, block := range [][2]string{{"filesystem", files}, {"environment", list("pass", "--env")}} {
		if block[1] == "" {
			continue
		}
		written := string(hclwrite.Format([]byte(block[0] + " {\n" + block[1] + "}")))
		if regexp.MustCompile(`(?m)^\s*` + block[0] + `\s*\{`).Match(f.before) {
			written = "# To be merged with the block above:\n# " + strings.ReplaceAll(written, "\n", "\n# ")
		}
		text = append(text, "\n# The command was not given these, and probably looked for them.\n"+written+"\n"...)
	}
	return text
}

package passage

import (
	"encoding/json"
	"fmt"
	"strings"

	"postern/internal/plain"
)

const (
	maxDepth     = 64
	maxPathBytes = 120
)

// records makes passages of each line of JSON, as "key: value" lines.
func records(source, text string) ([]Passage, error) {
	var passages []Passage
	number := 0
	for line := range strings.Lines(text) {
		number++
		if strings.TrimSpace(line) == "" {
			continue
		}
		if err := json.Unmarshal([]byte(line), new(json.RawMessage)); err != nil {
			return nil, lineError{number, plain.Text(err.Error()) + ": put one whole JSON value on each line, as jq -c does"}
		}
		decoder := json.NewDecoder(strings.NewReader(line))
		decoder.UseNumber()
		var fields strings.Builder
		if err := flatten(&fields, decoder, "", 0); err != nil {
			return nil, lineError{number, err.Error()}
		}
		for _, p := range cut(Passage{Source: source}, fields.String()) {
			p.Line = number
			passages = append(passages, p)
		}
	}
	return passages, nil
}

// flatten reads tokens, since a map would lose the order of the keys.
func flatten(out *strings.Builder, decoder *json.Decoder, path string, depth int) error {
	token, err := decoder.Token()
	if err != nil || token == nil {
		return err
	}
	if _, nested := token.(json.Delim); !nested {
		if path != "" {
			out.WriteString(path + ": ")
		}
		fmt.Fprintln(out, strings.ReplaceAll(fmt.Sprint(token), "\r\n", "\n"))
		return nil
	}
	if depth == maxDepth {
		return fmt.Errorf("nested more than %d deep: flatten the record", maxDepth)
	}
	for decoder.More() {
		inner := path
		if token == json.Delim('{') {
			key, err := decoder.Token()
			if err != nil {
				return err
			}
			inner = plain.Clip(strings.TrimPrefix(fmt.Sprint(path, ".", key), "."), maxPathBytes)
		}
		if err := flatten(out, decoder, inner, depth+1); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

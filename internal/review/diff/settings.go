package diff

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"postern/rules"
)

// Setting is a change outside the rules.
type Setting struct {
	Name   string `json:"name"`
	Widens bool   `json:"widens"`
}

func compareSettings(sides [2]side, _ []netip.Addr, _ *budget) []Setting {
	var spelled [2][]string
	for i, side := range sides {
		for _, s := range side.outline.Settings {
			spelled[i] = append(spelled[i], quoted(slices.Concat(s.Block, []string{s.Attribute}, s.Values)))
		}
		slices.Sort(spelled[i])
	}
	if slices.Equal(spelled[0], spelled[1]) {
		return nil
	}
	return []Setting{{"settings", true}}
}

func quoted(words []string) string { return fmt.Sprintf("%q", words) }

func trim(text string) string { return strings.TrimSpace(text) }

func canonicalName(text string) string {
	name, _ := rules.ParseName(text)
	return name.String()
}

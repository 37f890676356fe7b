package syntax

import "strings"

// Spell writes a value as text: one entry for each of a list's or a map's.
func (r *Reader) Spell(v Value) (entries []string) {
	switch v.Kind {
	case Broken:
	case List, Map:
		if !r.spend(v) {
			return nil
		}
		entries = []string{}
		for i, item := range v.Items {
			text := strings.Join(r.Spell(item), ", ")
			if item.Kind == List || item.Kind == Map {
				text = "[" + text + "]"
			}
			if v.Kind == Map {
				text = v.Keys[i].Text + " = " + text
			}
			entries = append(entries, text)
		}
	case Template:
		var text string
		for _, part := range v.Items {
			text += escaped(part.Exact)
			if part.Kind == Param {
				text += r.Spell(part)[0]
			}
		}
		return []string{text}
	case Param:
		return []string{"${param." + v.Text + "}"}
	case String:
		return []string{escaped(v.Exact)}
	default:
		return []string{v.Text}
	}
	return entries
}

func escaped(text string) string { return strings.NewReplacer("${", "$${", "\r\n", "\n").Replace(text) }

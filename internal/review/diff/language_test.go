package diff

import (
	"strings"
	"testing"

	"postern/internal/lang/schema"
)

func TestEachAttributeOfTheSchemaIsListed(t *testing.T) {
	for path, b := range schema.Policy.All() {
		shape := strings.Join(path, ".")
		for _, a := range b.Attributes {
			if attributeOf(shape, a.Name).unlisted {
				t.Errorf("attributeOf does not say what a change to %s.%s does", shape, a.Name)
			}
		}
		if a := attributeOf(shape, "undescribed"); !a.unlisted || a.judge(edit{}) != Unproven {
			t.Errorf("a change to an attribute of %q that nothing describes is not unproven", shape)
		}
	}
}

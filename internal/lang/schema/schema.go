// Package schema describes the policy language: its blocks, how they nest, and the
// type of each attribute. It must stay plain data, since every command loads it.
//
// To add an attribute or a block, declare it in [Policy], and run the tests of this
// package, rules, diff and lint. They fail until the decoder has a reader for it, diff
// says what a change to it does, lint's test says which findings look at it or why
// none does, and a page under docs/ shows it.
package schema

import (
	"iter"
	"slices"
)

// Type is the type of an attribute's value.
type Type uint8

// The types.
const (
	String Type = iota + 1
	Number
	Bool
	// Size is a number of bytes, or a string with a unit.
	Size
	List
	Map
	// Mixed is more than one of the others.
	Mixed
)

// Attribute is one NAME = VALUE that a block may hold.
type Attribute struct {
	Name string
	Type Type
}

// Form says whether a block has a label, and so how often it may appear.
type Form uint8

// The forms.
const (
	// Single takes no label, and appears at most once in the block around it, or in all the files.
	Single Form = iota
	// Labelled needs one label.
	Labelled
	// OptionalLabel needs one only to tell several blocks apart.
	OptionalLabel
)

// Block is one type of block. Its users must not change it.
type Block struct {
	Type       string
	Form       Form
	Attributes []Attribute
	Blocks     []*Block
	// AddsUp says that each file may have one, though its form is Single.
	AddsUp bool
	// FreeNames says that the policy's author chooses the names of the attributes.
	FreeNames bool
}

// HasAttribute reports whether b describes the attribute.
func (b *Block) HasAttribute(name string) bool {
	return slices.ContainsFunc(b.Attributes, func(a Attribute) bool { return a.Name == name })
}

// Block returns the block of that type inside b. It is nil if there is none, or b is nil.
func (b *Block) Block(kind string) *Block {
	for i := 0; b != nil && i < len(b.Blocks); i++ {
		if b.Blocks[i].Type == kind {
			return b.Blocks[i]
		}
	}
	return nil
}

// All yields b and every block inside it, each with the types that lead there from b.
func (b *Block) All() iter.Seq2[[]string, *Block] {
	return func(yield func([]string, *Block) bool) { b.walk(nil, yield) }
}

func (b *Block) walk(path []string, yield func([]string, *Block) bool) bool {
	return yield(path, b) && !slices.ContainsFunc(b.Blocks, func(inner *Block) bool {
		return !inner.walk(append(slices.Clip(path), inner.Type), yield)
	})
}

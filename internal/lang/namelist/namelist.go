// Package namelist holds millions of names in little more room than their letters take,
// and with no pointer for the collector to follow. A Set must not be changed once it is made.
package namelist

import (
	"hash/maphash"
	"iter"
	"math/bits"
	"strings"
)

// MaxBytes bounds the names of one set, with a byte for the length of each.
const MaxBytes = 1<<offsetBits - 1

// A slot holds the offset of a name's first letter and, above that, some bits of its hash.
const offsetBits = 27

// Builder collects names of up to 255 bytes. The zero Builder is empty.
type Builder struct {
	text  strings.Builder
	count int
}

// Add reports false if there is no room.
func (b *Builder) Add(name string) bool {
	if b.text.Len()+len(name) >= MaxBytes {
		return false
	}
	b.text.WriteByte(byte(len(name)))
	b.text.WriteString(name)
	b.count++
	return true
}

// Set is safe for concurrent use. The zero Set is empty.
type Set struct {
	text  string
	slots []uint32
	seed  maphash.Seed
}

// Set indexes what was added. At most half of the slots are taken, so a search is short.
func (b *Builder) Set() Set {
	if b.count == 0 {
		return Set{}
	}
	s := Set{strings.Clone(b.text.String()), make([]uint32, 1<<bits.Len(uint(2*b.count-1))), maphash.MakeSeed()}
	for at := 1; at <= len(s.text); at += 1 + len(s.nameAt(at)) {
		if slot, tag := s.find(s.nameAt(at)); *slot == 0 {
			*slot = tag | uint32(at)
		}
	}
	return s
}

func (s *Set) nameAt(at int) string { return s.text[at : at+int(s.text[at-1])] }

// find gives the name's slot, or the free one in which it belongs.
func (s *Set) find(name string) (slot *uint32, tag uint32) {
	hash := maphash.String(s.seed, name)
	tag = uint32(hash>>32) &^ MaxBytes
	for ; ; hash++ {
		slot = &s.slots[hash&uint64(len(s.slots)-1)]
		if *slot == 0 || *slot&^MaxBytes == tag && s.nameAt(int(*slot&MaxBytes)) == name {
			return slot, tag
		}
	}
}

// Contains allocates nothing.
func (s *Set) Contains(name string) bool {
	if s.slots == nil {
		return false
	}
	slot, _ := s.find(name)
	return *slot != 0
}

// All yields the names as they were added, and so may repeat one.
func (s *Set) All() iter.Seq[string] {
	return func(yield func(string) bool) {
		for at := 1; at <= len(s.text) && yield(s.nameAt(at)); {
			at += 1 + len(s.nameAt(at))
		}
	}
}

package freqcap

import "math/bits"

// A tag is a small hash of a number, by which Filter sees that an item cannot be capped without
// walking up from it. A capped item makes some tags suspect: its own, and those in its movedIn.
// The rule is that every listed item at or below it has one of these in its tagSet.
//
// An item's tagSet stays the same while it is listed in one store. So neither new caps nor a new
// parent touch the items below.
const (
	tagWidth = 10
	tags     = 1 << tagWidth
	setWidth = 4 * tagWidth
)

// tagSet has four tags, of which 0 is none: those of an item and of the items that were above it
// when it was listed. The lowest bits have its own. Below the fourth level, items share their
// parent's set.
type tagSet uint64

// child returns the set of a new item n, whose parent has s.
func (s tagSet) child(n number) tagSet {
	if s>>(setWidth-tagWidth) != 0 {
		return s
	}
	return s<<tagWidth | tagSet(1+n%(tags-1))
}

func (s tagSet) own() int { return int(s % tags) }

// tagBits has a bit for each tag.
type tagBits [tags / 64]uint64

// withTagsOf returns b and all the tags that it makes suspect. b may be nil.
func (b *tagBits) withTagsOf(it *item) *tagBits {
	all := new(tagBits)
	for _, from := range []*tagBits{b, it.movedIn} {
		if from == nil {
			continue
		}
		for i, word := range from {
			all[i] |= word
		}
	}
	all[it.tags.own()/64] |= 1 << (it.tags.own() % 64)
	return all
}

// markTags sets the tags that a capped item makes suspect.
func (it *item) markTags(suspects *[tags]uint8) {
	suspects[it.tags.own()] = 1
	if it.movedIn == nil {
		return
	}
	for i, word := range it.movedIn {
		for ; word != 0; word &= word - 1 {
			suspects[i*64+bits.TrailingZeros64(word)] = 1
		}
	}
}

// label is what Filter needs of an item:
//
//	| version: 22 bits | unused: 1 bit | tagSet: 40 bits | listed: 1 bit |
type label uint64

func (it *item) label() label {
	l := label(it.version)<<(64-versionBits) | label(it.tags)<<1
	if it.listed() {
		l |= 1
	}
	return l
}

func (l label) tag(i int) label { return l >> (1 + i*tagWidth) % tags }

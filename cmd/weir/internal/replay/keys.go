package replay

import (
	"encoding/binary"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// keys numbers the distinct pairs of key and subject from 0, so that each is stored once.
type keys struct {
	ids     map[string]int
	pairs   names
	scratch []byte
}

// pair returns an entry of names, in k.scratch.
func (k *keys) pair(key, subject []byte) []byte {
	k.scratch = append(append(binary.BigEndian.AppendUint16(k.scratch[:0], uint16(len(key))), key...), subject...)
	return k.scratch
}

func (k *keys) id(key, subject []byte) int {
	id, ok := k.ids[string(k.pair(key, subject))]
	if !ok {
		if k.ids == nil {
			k.ids = map[string]int{}
		}
		id = len(k.pairs)
		k.pairs = append(k.pairs, string(k.scratch))
		k.ids[k.pairs[id]] = id
	}
	return id
}

// lookAlikes finds two keys that differ only in letter case, Unicode form, padding or
// a final full stop. A limiter counts them apart, which their owner may not expect.
func (k *keys) lookAlikes() (a, b string, found bool) {
	fold := func(s string) string {
		return strings.TrimSuffix(strings.ToLower(strings.TrimSpace(norm.NFKC.String(s))), ".")
	}
	folded := map[[2]string]int{} // only of the keys that folding changes
	for id := range k.pairs {
		key, subject := k.pairs.name(id)
		plain := [2]string{fold(key), fold(subject)}
		if plain == [2]string{key, subject} {
			continue
		}
		other, ok := folded[plain]
		if !ok {
			other, ok = k.ids[string(k.pair([]byte(plain[0]), []byte(plain[1])))]
		}
		if ok {
			otherKey, otherSubject := k.pairs.name(other)
			if key == otherKey {
				return subject, otherSubject, true
			}
			return key, otherKey, true
		}
		folded[plain] = id
	}
	return "", "", false
}

// names has, by number, each key's length in two bytes, the key, and its subject.
type names []string

func (n names) name(id int) (key, subject string) {
	pair := n[id]
	end := 2 + int(pair[0])<<8 + int(pair[1])
	return pair[2:end], pair[end:]
}

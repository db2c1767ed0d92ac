package replay

import "encoding/binary"

// keys numbers the distinct pairs of key and subject from 0, so that each is stored once.
type keys struct {
	ids     map[string]int
	pairs   []string // the key's length in two bytes, the key, and the subject
	scratch []byte
}

func (k *keys) id(key, subject []byte) int {
	k.scratch = append(append(binary.BigEndian.AppendUint16(k.scratch[:0], uint16(len(key))), key...), subject...)
	id, ok := k.ids[string(k.scratch)]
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

func (k *keys) name(id int) (key, subject string) {
	pair := k.pairs[id]
	end := 2 + int(pair[0])<<8 + int(pair[1])
	return pair[2:end], pair[end:]
}

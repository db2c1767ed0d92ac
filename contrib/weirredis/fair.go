package weirredis

import (
	"crypto/sha256"
	"encoding/binary"
	"strconv"

	"github.com/weir/weir/engine"
)

// A fair check has a second key, for the shares: see lua/fair.lua. Its last two parameters, which
// neither algorithm needs, have these bytes:
//
//	class, number of classes, whether only the share is charged, weight (2 bytes), tenant's hash
//
// Its receipt ends with one more byte, the class. A detached grant does not keep the label that gave it.
const (
	// kindFair is the kind of a fair bucket, and the next that of a fair in-flight limit. No limit with keep has those.
	kindFair = kindKeeps + byte(kindCount) - 1
	// sharePlace is where those bytes start in a check.
	sharePlace = 5 + 4*numberSize
	// tenantHashSize is enough that no caller can choose a name that has another tenant's share.
	tenantHashSize = 11
)

// classOf returns the class that a fair check is charged in, or was.
func classOf(c *engine.Check) byte {
	if len(c.Receipt) > receiptSize {
		return c.Receipt[receiptSize]
	}
	return byte(c.Share.Class)
}

// putShare makes a packed check a fair one.
func putShare(packed []byte, tenant string, c *engine.Check) {
	packed[0] = kindFair
	if holdsSlots(*c) {
		packed[0]++
	}
	share := packed[sharePlace:]
	share[0] = classOf(c)
	share[1] = byte(c.Share.Classes)
	share[2] = flags(c.Share.Only)[0]
	binary.LittleEndian.PutUint16(share[3:], uint16(c.Share.Weight))
	hash := sha256.Sum256([]byte(tenant))
	copy(share[5:], hash[:tenantHashSize])
}

// addShares adds the key of a fair check's shares. A bucket has one for each class, and a reset needs them all.
func (keys *keyList) addShares(prefix string, o op, c *engine.Check) {
	name := prefix + ":f:{" + globalTag + "}:" + c.ID
	switch {
	case holdsSlots(*c):
		keys.args = append(keys.args, name)
	case o == reset:
		for class := range c.Share.Classes {
			keys.args = append(keys.args, name+":"+strconv.Itoa(class))
		}
	default:
		keys.args = append(keys.args, name+":"+strconv.Itoa(int(classOf(c))))
	}
}

// fairParts returns the files in lua that share a limit of this kind.
func fairParts(k kind) parts {
	if k == inFlight {
		return withFair | withFairSlots
	}
	return withFair | withFairBucket
}

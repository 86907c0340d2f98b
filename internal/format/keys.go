package format

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"slices"
)

// The seeds differ in each process, so that no sender can choose names that collide.
var (
	longSeed  = maphash.MakeSeed()
	shortSeed = [2]uint64{rand.Uint64(), rand.Uint64()} //nolint:gosec // the runtime seeds this source securely
)

// HashName is a quick hash for tables of names. It holds only within one process.
func HashName(b []byte) uint32 {
	var x, y uint64
	switch n := len(b); {
	case n > 16:
		return uint32(maphash.Bytes(longSeed, b))
	case n >= 8:
		x, y = binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[n-8:])
	case n >= 4:
		x, y = uint64(binary.LittleEndian.Uint32(b)), uint64(binary.LittleEndian.Uint32(b[n-4:]))
	case n > 0:
		x = uint64(b[0]) | uint64(b[n/2])<<8 | uint64(b[n-1])<<16
	}
	hi, lo := bits.Mul64(x^shortSeed[0], y^shortSeed[1])
	return uint32(((hi ^ lo) + uint64(len(b))) * 0x9e3779b97f4a7c15 >> 32)
}

// key is an object's key: the hash of its text, and the index of its opening quote.
type key struct{ hash, at uint32 }

// keyStack holds the keys of the objects that are open, to find a key that one of them has twice.
type keyStack struct {
	keys  []key
	slots []uint32
	a, b  []byte // decoded keys
}

// push adds the key whose quoted form is data[start:end].
func (k *keyStack) push(data []byte, start, end int, escapes bool) {
	name := data[start+1 : end-1]
	if escapes {
		k.a = appendUnescaped(k.a[:0], name)
		name = k.a
	}
	k.keys = append(k.keys, key{HashName(name), uint32(start)})
}

// pop removes the keys from first on. It returns which of them repeats an earlier one, or -1.
func (k *keyStack) pop(data []byte, first int) int {
	keys := k.keys[first:]
	k.keys = k.keys[:first]
	if len(keys) <= 6 {
		for i := 1; i < len(keys); i++ {
			for _, earlier := range keys[:i] {
				if earlier.hash == keys[i].hash && k.same(data, earlier, keys[i]) {
					return i
				}
			}
		}
		return -1
	}
	size := 4 << bits.Len(uint(len(keys)))
	k.slots = slices.Grow(k.slots[:0], size)[:size]
	slots, mask := k.slots, uint32(size-1)
	clear(slots)
	for i, next := range keys {
		at := next.hash & mask
		for ; slots[at] != 0; at = (at + 1) & mask {
			if earlier := keys[slots[at]-1]; earlier.hash == next.hash && k.same(data, earlier, next) {
				return i
			}
		}
		slots[at] = uint32(i + 1)
	}
	return -1
}

func (k *keyStack) same(data []byte, x, y key) bool {
	k.a = appendUnescaped(k.a[:0], data[x.at+1:skipString(data, int(x.at))-1])
	k.b = appendUnescaped(k.b[:0], data[y.at+1:skipString(data, int(y.at))-1])
	return bytes.Equal(k.a, k.b)
}

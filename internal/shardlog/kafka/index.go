package kafka

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"sort"

	"github.com/sluice/sluice/internal/shardlog"
)

const (
	// indexSpacing is the least distance between places, in bytes of records.
	indexSpacing = 64 << 10
	// maxPlaces bounds an index. A longer log has its places further apart.
	maxPlaces = 4096
	// recordOverhead is about what Kafka stores for a record besides its bytes.
	recordOverhead = 32
)

// A place lies between two records.
type place struct {
	offset shardlog.Offset // of the record after it
	at     int64           // a Kafka offset from which that record is the first found
	bytes  int64           // of all records ever before it
}

// after returns the place behind the record that follows p.
func (p place) after(r *record) place {
	return place{p.offset + 1, r.end(), p.bytes + int64(r.bytes) + recordOverhead}
}

// An index is some of a log's places, in order. The first is where the log begins.
type index []place

// floor returns the position of the last place at or before a record, or 0.
func (x index) floor(offset shardlog.Offset) int {
	return max(0, sort.Search(len(x), func(i int) bool { return x[i].offset > offset })-1)
}

// add appends p if it is at least spacing beyond the last place.
func (x index) add(p place, spacing int64) index {
	if last := x[len(x)-1]; p.offset == last.offset || p.bytes-last.bytes < spacing {
		return x
	}
	if len(x) >= maxPlaces {
		// Keep one in each stretch of a power of two, so that old places stay even.
		shift := bits.Len64(uint64(p.bytes-x[0].bytes) / (maxPlaces / 2))
		x = slices.CompactFunc(x, func(a, b place) bool { return a.bytes>>shift == b.bytes>>shift })
	}
	return append(x, p)
}

// from returns the index of the log once it begins at p.
func (x index) from(p place) index {
	return slices.Concat(index{p}, x[x.floor(p.offset)+1:])
}

const placeBytes = 24

func (x index) encode() []byte {
	b := make([]byte, 0, len(x)*placeBytes)
	for _, p := range x {
		for _, n := range [...]uint64{uint64(p.offset), uint64(p.at), uint64(p.bytes)} {
			b = binary.BigEndian.AppendUint64(b, n)
		}
	}
	return b
}

func decodeIndex(b []byte) (x index) {
	for ; len(b) >= placeBytes; b = b[placeBytes:] {
		x = append(x, place{shardlog.Offset(binary.BigEndian.Uint64(b)), int64(binary.BigEndian.Uint64(b[8:])), int64(binary.BigEndian.Uint64(b[16:]))})
	}
	return x
}

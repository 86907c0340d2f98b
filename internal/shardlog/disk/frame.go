package disk

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/internal/shardlog"
)

// A frame is a header, the head and the body. The header, little-endian:
//
//	0     8        16       20          23     24         28         32         36
//	| sum | offset | synced | head size | kind | body size | head CRC | body CRC |
const headerBytes = 36

type frameKind uint8

// No kind is zero, so a run of zeros is never a frame.
const (
	kindRecord frameKind = 1
	kindLost   frameKind = 2 // left by a repair in a damaged record's place
	// kindTrailer is no record. It vouches for the sync of the last group, which
	// has no later frame to do so, and the next group overwrites it.
	kindTrailer frameKind = 3
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

type header struct {
	offset    shardlog.Offset // of a trailer: the next to be given out
	synced    int64           // the file was durable up to here before the frame was written
	kind      frameKind
	headBytes int
	bodyBytes int
	headCRC   uint32
	bodyCRC   uint32
}

func (h header) frameBytes() int64 { return int64(headerBytes + h.headBytes + h.bodyBytes) }

// put writes the fields that do not depend on where the frame will lie.
func (h header) put(b []byte) {
	le.PutUint64(b[8:], uint64(h.offset))
	le.PutUint32(b[20:], uint32(h.headBytes)|uint32(h.kind)<<24)
	le.PutUint32(b[24:], uint32(h.bodyBytes))
	le.PutUint32(b[28:], h.headCRC)
	le.PutUint32(b[32:], h.bodyCRC)
}

// segmentID is a segment's identity, which is also its file's name.
type segmentID struct {
	base shardlog.Offset // of its first record
	log  uint64
	// salt never leaves the data folder, so that no producer can put bytes in a
	// body that a search for headers would accept.
	salt uint64
}

// seal completes a header for its place in the segment.
func (id segmentID) seal(b []byte, pos, synced int64) {
	le.PutUint32(b[16:], uint32(synced))
	le.PutUint64(b, id.sum(b, pos))
}

func (id segmentID) sum(b []byte, pos int64) uint64 {
	var in [32 + headerBytes - 8]byte
	le.PutUint64(in[0:], id.salt)
	le.PutUint64(in[8:], id.log)
	le.PutUint64(in[16:], uint64(id.base))
	le.PutUint64(in[24:], uint64(pos))
	copy(in[32:], b[8:headerBytes])
	return xxhash.Sum64(in[:])
}

// plausible is the cheap part of parse, for searches that try every position.
func (id segmentID) plausible(b []byte, pos int64) bool {
	return b[23]-byte(kindRecord) <= byte(kindTrailer-kindRecord) &&
		le.Uint64(b[8:])-uint64(id.base) <= uint64(pos)/headerBytes
}

// parse reports whether b starts with a header written for this very place.
func (id segmentID) parse(b []byte, pos int64) (header, bool) {
	if len(b) < headerBytes || !id.plausible(b, pos) || le.Uint64(b) != id.sum(b, pos) {
		return header{}, false
	}
	h := header{
		offset:    shardlog.Offset(le.Uint64(b[8:])),
		synced:    int64(le.Uint32(b[16:])),
		kind:      frameKind(b[23]),
		headBytes: int(le.Uint32(b[20:]) & 0xFFFFFF),
		bodyBytes: int(le.Uint32(b[24:])),
		headCRC:   le.Uint32(b[28:]),
		bodyCRC:   le.Uint32(b[32:]),
	}
	return h, h.synced <= pos && h.headBytes <= shardlog.MaxHeadBytes && le.Uint32(b[24:]) <= shardlog.MaxBodyBytes
}

// trailer returns the trailer for a segment that is durable up to pos.
func (id segmentID) trailer(next shardlog.Offset, pos int64) []byte {
	b := make([]byte, headerBytes)
	header{offset: next, kind: kindTrailer}.put(b)
	id.seal(b, pos, pos)
	return b
}

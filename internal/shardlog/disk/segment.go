package disk

import (
	"path/filepath"
	"slices"

	"github.com/sluice/sluice/internal/shardlog"
)

// indexStride is the most that a reader walks to find a record in a part of a
// segment that this process has written or read before.
const indexStride = 128 << 10

// segment is one file of a log.
type segment struct {
	segmentID
	path   string
	handle handle // guarded by the file cache

	// Guarded by the log's mu.
	size  int64        // durable bytes
	index []indexEntry // one for each stride; zero where no frame is known
}

func newSegment(dir string, id segmentID) *segment {
	return &segment{segmentID: id, path: filepath.Join(dir, id.fileName())}
}

type indexEntry struct{ record, pos uint32 } // record counts from the base

// place is where a record's frame starts, or will.
type place struct {
	offset shardlog.Offset
	pos    int64
}

// note remembers a place, unless an earlier one in its stride is known.
func (s *segment) note(p place) {
	i := int(p.pos / indexStride)
	if i >= len(s.index) {
		s.index = append(s.index, make([]indexEntry, i+1-len(s.index))...)
	}
	if e := &s.index[i]; i > 0 && (e.pos == 0 || p.pos < int64(e.pos)) {
		*e = indexEntry{record: uint32(p.offset - s.base), pos: uint32(p.pos)}
	}
}

// nearest returns the last known place at or before the record.
func (s *segment) nearest(offset shardlog.Offset) place {
	for _, e := range slices.Backward(s.index) {
		if at := s.base + shardlog.Offset(e.record); e.pos != 0 && at <= offset {
			return place{at, int64(e.pos)}
		}
	}
	return place{s.base, 0}
}

package columnar

import (
	"github.com/sluice/sluice/internal/row/format"
)

// spares is memory that a decoder lends to one batch after another. A small batch needs several times its own size in
// buffers, and making and collecting those anew would cost more than decoding its values. It grows only when it is
// reclaimed, so a cutter, which never does that, gets new memory each time.
type spares struct {
	bytes   slab[byte]
	spans   slab[format.Span]
	parquet *parquetSchema // of the last Parquet table, if any
}

// reclaim takes back all that was lent, which must no longer be in use.
func (s *spares) reclaim() {
	const mostSpans, mostLeaves, mostSchemaBytes = 16 << 10, 256, 64 << 10
	s.bytes.reclaim(format.KeptBytes / 2)
	s.spans.reclaim(mostSpans)
	if p := s.parquet; p == nil || len(p.leaves) > mostLeaves || len(p.elements)+len(p.arrowSchema) > mostSchemaBytes {
		s.parquet = nil
		return
	}
	for _, l := range s.parquet.leaves {
		l.chunkCursor = chunkCursor{}
	}
}

// A slab hands out parts of one slice.
type slab[T any] struct {
	all    []T
	lent   int
	wanted int // in all, whether there was room or not
}

// take returns n zero values, which are newly made if the slab has too few left.
func (s *slab[T]) take(n int) []T {
	const alignment = 64 // Arrow reads bytes as wider values.
	room := (n + alignment - 1) / alignment * alignment
	s.wanted += room
	if n == 0 || room > len(s.all)-s.lent {
		return make([]T, n)
	}
	part := s.all[s.lent:][:n:n]
	s.lent += room
	return part
}

// reclaim wipes what was lent, so that no batch can see another's bytes, and grows to what was wanted, up to most.
func (s *slab[T]) reclaim(most int) {
	if size := min(s.wanted, most); size > len(s.all) {
		s.all = make([]T, min(size+size/8, most))
	} else {
		clear(s.all[:s.lent])
	}
	s.lent, s.wanted = 0, 0
}

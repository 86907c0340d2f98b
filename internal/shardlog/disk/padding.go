package disk

import (
	"io"
	"slices"
)

const (
	// Beyond smallGroupBytes, writing everything twice costs what it saves.
	smallGroupBytes = 32 << 10
	// defaultPadAfter small groups in a row show that more will follow.
	defaultPadAfter = 16
)

var zeros [256 << 10]byte

// padding keeps zeros written ahead of a run of small groups. A sync that
// overwrites them has no new size or extent to store, and takes about half the
// time. The zeros ahead are never more than the run has had bytes, and a run
// ends with its segment, so a trickle that is trimmed often wastes little.
type padding struct {
	end    int64 // of the zeros in the last segment
	groups int
	bytes  int64
}

// extend prepares for a group at [from, to), in a segment that ends
// at limit. It pads once the run is after groups long.
func (p *padding) extend(w io.WriterAt, from, to, limit int64, after int) error {
	if to-from > smallGroupBytes {
		p.groups, p.bytes = 0, 0
		return nil
	}
	p.groups, p.bytes = p.groups+1, p.bytes+to-from
	if p.groups < after || to < p.end || to >= limit {
		return nil
	}
	n := min(p.bytes, int64(len(zeros)), limit-to)
	p.end = to + n
	_, err := w.WriteAt(zeros[:n], to)
	return err
}

// tornBytes returns how much follows a segment's end, or 0 if that is only padding.
func tornBytes(sc *scanner, end tail) (int64, error) {
	from, torn := end.pos, false
	if end.vouched {
		from += headerBytes
	}
	err := sc.each(from, sc.size, func(b []byte) error {
		torn = torn || slices.Max(b) != 0
		return nil
	})
	if !torn {
		return 0, err
	}
	return sc.size - from, err
}

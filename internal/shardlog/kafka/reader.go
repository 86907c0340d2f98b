package kafka

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/shardlog"
)

var errNoRecord = errors.New("the reader is not at a record")

// A reader asks Kafka only for what the store's caches lack.
type reader struct {
	log     *Log
	next    shardlog.Offset
	current *record // the one before next, or nil
	closed  bool
}

// Read implements shardlog.Log.
func (l *Log) Read(from shardlog.Offset) shardlog.Reader { return &reader{log: l, next: from} }

func (l *Log) keepRecord(offset shardlog.Offset, r *record) {
	l.store.heads.put(cacheKey{l.opening, int64(offset)}, r, len(r.head))
}

func (l *Log) keepPiece(r *kgo.Record) {
	l.store.pieces.put(cacheKey{l.opening, r.Offset}, r.Value, len(r.Value))
}

// bounds returns the first record kept, the indexed place nearest before a
// record, and the end.
func (l *Log) bounds(offset shardlog.Offset) (first shardlog.Offset, near, end place, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.index[0].offset, l.index[l.index.floor(offset)], l.end, l.usable()
}

func (r *reader) Next() (shardlog.Record, bool, error) {
	for r.current = nil; !r.closed; {
		first, near, end, err := r.log.bounds(r.next)
		if r.next = max(r.next, first); err != nil || r.next >= end.offset {
			return shardlog.Record{}, false, err
		}
		found, err := r.log.record(r.next, near, end)
		if errors.Is(err, shardlog.ErrTrimmed) {
			continue
		}
		if err != nil {
			return shardlog.Record{}, false, err
		}
		r.current = found
		r.next++
		return shardlog.Record{Offset: r.next - 1, Head: found.head, BodyBytes: found.bytes - len(found.head)}, true, nil
	}
	return shardlog.Record{}, false, shardlog.ErrClosed
}

func (l *Log) record(offset shardlog.Offset, near, end place) (*record, error) {
	found, ok := l.store.heads.get(cacheKey{l.opening, int64(offset)})
	if ok {
		return found, nil
	}
	if previous, ok := l.store.heads.get(cacheKey{l.opening, int64(offset) - 1}); ok {
		near.at = max(near.at, previous.end())
	}
	err := l.scanRecords(l.ctx, near.at, end.at, func(seen shardlog.Offset, r *record) (bool, error) {
		if l.keepRecord(seen, r); seen == offset {
			found = r
		}
		return seen < offset, nil
	})
	if err == nil && found == nil {
		err = errLost(l.birth, fmt.Sprintf("has lost record %d", offset))
	}
	if err != nil {
		return nil, l.readFailed(near.at, err)
	}
	return found, nil
}

// readFailed fails the log, unless a trim overtook the read.
func (l *Log) readFailed(at int64, err error) error {
	l.mu.Lock()
	trimmed := at < l.index[0].at
	l.mu.Unlock()
	if trimmed && errors.Is(err, kerr.OffsetOutOfRange) {
		return shardlog.ErrTrimmed
	}
	return l.fail(err)
}

func (r *reader) Body(dst []byte) ([]byte, error) {
	if r.current == nil {
		return dst, errNoRecord
	}
	return r.BodyAt(dst, 0, r.current.bytes-len(r.current.head))
}

func (r *reader) BodyAt(dst []byte, off, n int) ([]byte, error) {
	c := r.current
	if c == nil {
		return dst, errNoRecord
	}
	if size := c.bytes - len(c.head); off < 0 || n < 0 || off > size-n {
		return dst, fmt.Errorf("%d bytes at %d are outside a body of %d", n, off, size)
	}
	dst = slices.Grow(dst, n)
	for off += len(c.head); n > 0; {
		piece, err := r.log.piece(c.at+int64(off/pieceBytes), r.next-1, off/pieceBytes)
		if err != nil {
			return dst, err
		}
		piece = piece[off%pieceBytes:]
		piece = piece[:min(n, len(piece))]
		dst, off, n = append(dst, piece...), off+len(piece), n-len(piece)
	}
	return dst, nil
}

// piece returns the value at a Kafka offset, which is the nth piece of a record.
func (l *Log) piece(at int64, offset shardlog.Offset, n int) ([]byte, error) {
	found, ok := l.store.pieces.get(cacheKey{l.opening, at})
	if ok {
		return found, nil
	}
	err := l.records.scan(l.ctx, at, at+1, func(piece label, r *kgo.Record) (bool, error) {
		if l.keepPiece(r); r.Offset == at && piece.offset == offset && piece.piece == n {
			found = r.Value
		}
		return true, nil
	})
	if err == nil && found == nil {
		err = errLost(l.birth, fmt.Sprintf("has lost a part of record %d", offset))
	}
	if err != nil {
		return nil, l.readFailed(at, err)
	}
	return found, nil
}

func (r *reader) Close() { r.closed, r.current = true, nil }

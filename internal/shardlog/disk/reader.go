package disk

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"

	"github.com/sluice/sluice/internal/shardlog"
)

// A reader fetches many small frames at once, but only the header and head of a
// large one, whose body may never be asked for.
const (
	smallFrameBytes = 4 << 10
	longReadBytes   = 64 << 10
	shortReadBytes  = 1 << 10
)

var errNoRecord = errors.New("the reader is not at a record")

// reader implements shardlog.Reader.
type reader struct {
	log  *diskLog
	want shardlog.Offset // the next record to return
	done bool

	seg   *segment        // nil before the first record
	size  int64           // of seg, when the reader last looked
	limit shardlog.Offset // the first record beyond size
	next  place           // the next frame in seg; it may lie before want

	current   header
	currentAt place // zero when there is no current record

	block     *block // backs window; nil while the reader is idle
	window    []byte // bytes of seg, from windowPos on
	windowPos int64
	readBytes int
}

func (l *diskLog) Read(from shardlog.Offset) shardlog.Reader {
	return &reader{log: l, want: max(from, 1), readBytes: smallFrameBytes}
}

func (r *reader) Close() {
	r.done = true
	r.dropWindow()
}

func (r *reader) closed() bool { return r.done || r.log.closed.Load() }

func (r *reader) Next() (shardlog.Record, bool, error) {
	r.currentAt = place{}
	for !r.closed() {
		if r.want > r.log.Durable() {
			r.dropWindow()
			return shardlog.Record{}, false, nil
		}
		if r.want >= r.limit {
			r.locate()
			continue
		}
		rec, ok, err := r.step()
		if errors.Is(err, shardlog.ErrTrimmed) {
			r.limit = 0
		} else if ok || err != nil {
			return rec, ok, err
		}
	}
	return shardlog.Record{}, false, shardlog.ErrClosed
}

// locate finds the segment of the wanted record, and a place in it to walk from.
func (r *reader) locate() {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	r.want = max(r.want, l.segments[0].base)
	after := sort.Search(len(l.segments), func(i int) bool { return l.segments[i].base > r.want })
	if seg := l.segments[after-1]; seg != r.seg {
		r.seg, r.next, r.window = seg, seg.nearest(r.want), nil
	}
	r.size, r.limit = r.seg.size, l.Durable()+1
	if after < len(l.segments) {
		r.limit = l.segments[after].base
	}
}

// step passes one frame, and returns its record if that is the wanted one.
func (r *reader) step() (shardlog.Record, bool, error) {
	at := r.next
	h, err := r.readHeader(at)
	if err != nil {
		return shardlog.Record{}, false, err
	}
	r.readBytes = longReadBytes
	if h.frameBytes() > smallFrameBytes {
		r.readBytes = shortReadBytes
	}
	if at.offset < r.want {
		r.advance(h)
		return shardlog.Record{}, false, nil
	}
	head, err := r.peek(at.pos+headerBytes, h.headBytes)
	if err != nil {
		return shardlog.Record{}, false, err
	}
	if checksum(head) != h.headCRC {
		return shardlog.Record{}, false, frameDamage(r.seg.path, at, h, problemHead)
	}
	r.advance(h)
	r.current, r.currentAt, r.want = h, at, at.offset+1
	return shardlog.Record{Offset: at.offset, Head: head, BodyBytes: h.bodyBytes, Lost: h.kind == kindLost}, true, nil
}

func (r *reader) readHeader(at place) (header, error) {
	b, err := r.peek(at.pos, headerBytes)
	if err != nil {
		return header{}, err
	}
	h, ok := r.seg.parse(b, at.pos)
	if !ok || h.offset != at.offset {
		return h, &Damage{Path: r.seg.path, From: at.pos, To: at.pos + headerBytes, First: at.offset, Problem: problemHeader}
	}
	if h.kind == kindTrailer || at.pos+h.frameBytes() > r.size {
		return h, r.missing()
	}
	return h, nil
}

func (r *reader) missing() error {
	return &Damage{Path: r.seg.path, From: r.next.pos, To: r.next.pos, First: r.next.offset, Last: r.limit - 1, Problem: problemMissing}
}

// advance moves past a frame, leaving index entries for later readers.
func (r *reader) advance(h header) {
	stride := r.next.pos / indexStride
	r.next = place{r.next.offset + 1, r.next.pos + h.frameBytes()}
	if r.next.pos/indexStride != stride {
		r.log.mu.Lock()
		r.seg.note(r.next)
		r.log.mu.Unlock()
	}
}

// cached returns the n bytes at pos if the window holds them.
func (r *reader) cached(pos int64, n int) ([]byte, bool) {
	from := pos - r.windowPos
	if from < 0 || from+int64(n) > int64(len(r.window)) {
		return nil, n == 0
	}
	return r.window[from : from+int64(n) : from+int64(n)], true
}

// peek returns the n bytes at pos, moving the window if need be.
func (r *reader) peek(pos int64, n int) ([]byte, error) {
	if b, ok := r.cached(pos, n); ok {
		return b, nil
	}
	if pos+int64(n) > r.size {
		return nil, r.missing()
	}
	size := int(min(int64(max(n, r.readBytes)), r.size-pos))
	if r.block == nil || cap(r.block.data) < size {
		r.dropWindow()
		r.block = newBlock(size)
	}
	r.window = nil
	if err := r.readAt(r.block.data[:size], pos); err != nil {
		return nil, err
	}
	r.window, r.windowPos = r.block.data[:size], pos
	return r.window[:n:n], nil
}

func (r *reader) dropWindow() {
	if r.block != nil {
		r.block.free()
	}
	r.block, r.window = nil, nil
}

func (r *reader) readAt(p []byte, pos int64) error {
	files := r.log.store.files
	f, err := files.borrow(r.seg)
	if err == nil {
		_, err = f.ReadAt(p, pos)
		files.giveBack(r.seg)
	}
	switch {
	case err == nil:
		return nil
	case r.closed():
		return shardlog.ErrClosed
	case r.trimmed():
		return shardlog.ErrTrimmed
	case errors.Is(err, io.EOF):
		return r.missing()
	}
	return fmt.Errorf("log %s: %w", r.log.name, err)
}

func (r *reader) trimmed() bool {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	return r.seg.base < r.log.segments[0].base
}

func (r *reader) Body(dst []byte) ([]byte, error) {
	out, err := r.BodyAt(dst, 0, r.current.bodyBytes)
	if err == nil && checksum(out[len(dst):]) != r.current.bodyCRC {
		return dst, frameDamage(r.seg.path, r.currentAt, r.current, problemBody)
	}
	return out, err
}

func (r *reader) BodyAt(dst []byte, off, n int) ([]byte, error) {
	switch {
	case r.closed():
		return dst, shardlog.ErrClosed
	case r.currentAt.offset == 0:
		return dst, errNoRecord
	case r.current.kind == kindLost:
		return dst, shardlog.ErrLost
	case off < 0 || n < 0 || n > r.current.bodyBytes-off:
		return dst, fmt.Errorf("log %s: cannot read %d bytes at %d of record %d, whose body has %d",
			r.log.name, n, off, r.currentAt.offset, r.current.bodyBytes)
	}
	pos := r.currentAt.pos + int64(headerBytes+r.current.headBytes+off)
	if b, ok := r.cached(pos, n); ok {
		return append(dst, b...), nil
	}
	// Bypass the window, which holds the head that the caller is still using.
	out := slices.Grow(dst, n)[:len(dst)+n]
	if err := r.readAt(out[len(dst):], pos); err != nil {
		return dst, err
	}
	return out, nil
}

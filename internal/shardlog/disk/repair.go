package disk

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/shardlog"
	"github.com/sluice/sluice/internal/shardlog/vfs"
)

func (e *examiner) restoreFirstSegment(ls listing) (listing, error) {
	salt, err := randomUint64(e.opts.Rand)
	if err != nil {
		return ls, err
	}
	seg := newSegment(ls.dir, segmentID{base: ls.first, log: ls.log, salt: salt})
	ls.segments = slices.Insert(ls.segments, 0, seg)
	return ls, createEmpty(e.fs, seg.path)
}

func (e *examiner) resetCheckpoint(files *checkpointFiles, s checkpointSurvey, first shardlog.Offset) error {
	for i, c := range s.copies {
		if len(c.raw) == 0 {
			continue
		}
		err := e.keepAside(files.path(i), func(f vfs.File) error {
			_, err := f.WriteAt(c.raw, 0)
			return err
		})
		if err != nil {
			return err
		}
	}
	return files.replace(checkpoint{through: first - 1})
}

// keepAside durably writes a file beside path, under a name not yet taken.
func (e *examiner) keepAside(path string, write func(vfs.File) error) error {
	for n := 1; ; n++ {
		aside := fmt.Sprintf("%s.%d.damaged", path, n)
		f, err := e.fs.Open(aside)
		if errors.Is(err, fs.ErrNotExist) {
			e.KeptAside = append(e.KeptAside, aside)
			return replaceFile(e.fs, aside, write)
		}
		if err != nil {
			return err
		}
		closeQuietly(f)
	}
}

// rewriteSegment atomically replaces a damaged segment with a whole one.
func (e *examiner) rewriteSegment(sc *scanner, path string, want extent) error {
	if sc.size > 0 {
		err := e.keepAside(path, func(f vfs.File) error { return sc.copyTo(io.NewOffsetWriter(f, 0), 0, sc.size) })
		if err != nil {
			return err
		}
	}
	return replaceFile(e.fs, path, func(f vfs.File) error {
		w := rewriter{sc: sc, out: bufio.NewWriterSize(io.NewOffsetWriter(f, 0), scanBytes)}
		end, err := walkSegment(sc, path, want, w.add)
		if err != nil {
			return err
		}
		if _, err := w.out.Write(sc.trailer(end.offset, w.pos)); err != nil {
			return err
		}
		return w.out.Flush()
	})
}

// rewriter writes a segment's frames anew.
type rewriter struct {
	sc  *scanner
	out *bufio.Writer
	pos int64
}

func (w *rewriter) add(p piece) error {
	h, from := p.frame.header, p.frame.pos+headerBytes
	switch {
	case p.damage == nil:
		return w.put(h, from)
	case p.damage.Problem == problemBody:
		return w.put(header{offset: h.offset, kind: kindLost, headBytes: h.headBytes, headCRC: h.headCRC}, from)
	}
	for offset := p.damage.First; offset <= p.damage.Last; offset++ {
		if err := w.put(header{offset: offset, kind: kindLost}, 0); err != nil {
			return err
		}
	}
	return nil
}

// put writes a frame whose contents are at from in the old file. That file is
// replaced only once this one is synced, so each frame can vouch for all before.
func (w *rewriter) put(h header, from int64) error {
	if w.pos+h.frameBytes() > math.MaxUint32 {
		return fmt.Errorf("too many records are missing before record %d to mark them in one segment; put the missing segments back", h.offset)
	}
	var b [headerBytes]byte
	h.put(b[:])
	w.sc.seal(b[:], w.pos, w.pos)
	if _, err := w.out.Write(b[:]); err != nil {
		return err
	}
	w.pos += h.frameBytes()
	return w.sc.copyTo(w.out, from, from+h.frameBytes()-headerBytes)
}

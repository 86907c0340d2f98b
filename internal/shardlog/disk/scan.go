package disk

import (
	"context"
	"hash/crc32"
	"io"

	"github.com/sluice/sluice/internal/shardlog/vfs"
)

// scanBytes is how much a scanner reads at a time. It holds any head.
const scanBytes = 64 << 10

// scanner reads a segment file that may hold anything, for recovery, inspection
// and repair. Its errors are those of I/O and of its context only.
type scanner struct {
	segmentID
	ctx  context.Context
	file vfs.File
	size int64

	block     *block
	window    []byte
	windowPos int64
}

func openScanner(ctx context.Context, fsys vfs.FS, seg *segment) (*scanner, error) {
	f, err := fsys.Open(seg.path)
	if err != nil {
		return nil, err
	}
	return &scanner{segmentID: seg.segmentID, ctx: ctx, file: f, size: seg.size, block: newBlock(scanBytes)}, nil
}

func (s *scanner) close() {
	s.block.free()
	closeQuietly(s.file)
}

// bytes returns the n bytes at pos, which must lie within the file. They are
// valid until the next call.
func (s *scanner) bytes(pos, n int64) ([]byte, error) {
	if pos < s.windowPos || pos+n > s.windowPos+int64(len(s.window)) {
		if err := s.ctx.Err(); err != nil {
			return nil, err
		}
		s.window, s.windowPos = s.block.data[:min(scanBytes, s.size-pos)], pos
		if _, err := s.file.ReadAt(s.window, pos); err != nil {
			s.window = nil
			return nil, err
		}
	}
	return s.window[pos-s.windowPos:][:n], nil
}

// each passes the bytes between from and to, piece by piece.
func (s *scanner) each(from, to int64, use func([]byte) error) error {
	for pos := from; pos < to; pos += scanBytes {
		b, err := s.bytes(pos, min(scanBytes, to-pos))
		if err != nil {
			return err
		}
		if err := use(b); err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) copyTo(w io.Writer, from, to int64) error {
	return s.each(from, to, func(b []byte) error {
		_, err := w.Write(b)
		return err
	})
}

// found is a valid header and its position.
type found struct {
	header
	pos int64
}

func (f found) end() int64 { return f.pos + f.frameBytes() }

func (s *scanner) headerAt(pos int64) (found, bool, error) {
	if pos+headerBytes > s.size {
		return found{}, false, nil
	}
	b, err := s.bytes(pos, headerBytes)
	h, ok := s.parse(b, pos)
	return found{h, pos}, ok, err
}

// lastHeader finds the last valid header that lies wholly before end.
func (s *scanner) lastHeader(end int64) (found, bool, error) {
	for end >= headerBytes {
		from := max(0, end-scanBytes)
		b, err := s.bytes(from, end-from)
		if err != nil {
			return found{}, false, err
		}
		for i := len(b) - headerBytes; i >= 0; i-- {
			if pos := from + int64(i); s.plausible(b[i:], pos) {
				if h, ok := s.parse(b[i:], pos); ok {
					return found{h, pos}, true, nil
				}
			}
		}
		end = from + headerBytes - 1
	}
	return found{}, false, nil
}

// provenBytes returns how much of the file is known to have been synced. Marks
// only rise, so the last one says it.
func (s *scanner) provenBytes() (int64, error) {
	last, ok, err := s.lastHeader(s.size)
	if !ok {
		return 0, err
	}
	return last.synced, nil
}

// check returns what is wrong with a frame's contents, or "".
func (s *scanner) check(f found) (problem string, err error) {
	bodyPos := f.pos + headerBytes + int64(f.headBytes)
	if ok, err := s.matches(f.pos+headerBytes, bodyPos, f.headCRC); !ok {
		return problemHead, err
	}
	if ok, err := s.matches(bodyPos, f.end(), f.bodyCRC); !ok {
		return problemBody, err
	}
	return "", nil
}

func (s *scanner) matches(from, to int64, want uint32) (bool, error) {
	if to > s.size {
		return false, nil
	}
	var crc uint32
	err := s.each(from, to, func(b []byte) error {
		crc = crc32.Update(crc, castagnoli, b)
		return nil
	})
	return err == nil && crc == want, err
}

package disk

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/internal/shardlog"
	"github.com/sluice/sluice/internal/shardlog/logtest"
	"github.com/sluice/sluice/internal/shardlog/vfs"
)

const dataDir = "/var/data"

var (
	orders    = shardlog.Name{Stream: "orders"}
	ordersDir = filepath.Join(dataDir, rootName, dirName(orders))
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func seeded(fsys vfs.FS, segmentBytes int64) Options {
	return Options{FS: fsys, SegmentBytes: segmentBytes, Rand: rand.NewChaCha8([32]byte{})}
}

// openStore opens the folder until the test ends.
func openStore(t testing.TB, opts Options) *Store {
	t.Helper()
	s, err := Open(dataDir, opts)
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func openLog(t testing.TB, s *Store, name shardlog.Name) shardlog.Log {
	t.Helper()
	l, err := s.Open(t.Context(), name)
	must(t, err)
	return l
}

// write appends count records as one group or more, and syncs them.
func write(t testing.TB, l shardlog.Log, count, bodyBytes int) {
	t.Helper()
	offset := l.Durable()
	for range count {
		offset++
		_, err := l.Append(logtest.Head(offset), logtest.Body(offset, bodyBytes))
		must(t, err)
	}
	must(t, l.Sync(t.Context(), offset))
}

// contents is what reading a whole log finds.
type contents struct {
	first, last shardlog.Offset
	lost        []shardlog.Offset
	headless    []shardlog.Offset // among lost
}

// readAll fails unless each record is either Lost or as write made it.
func readAll(l shardlog.Log) (c contents, err error) {
	r := l.Read(0)
	defer r.Close()
	for {
		rec, ok, err := r.Next()
		if !ok {
			return c, err
		}
		if c.first == 0 {
			c.first, c.last = rec.Offset, rec.Offset-1
		}
		if c.last++; rec.Offset != c.last {
			return c, fmt.Errorf("got record %d; want %d", rec.Offset, c.last)
		}
		if rec.Lost {
			c.lost = append(c.lost, rec.Offset)
		} else if body, err := r.Body(nil); err != nil {
			return c, err
		} else if !bytes.Equal(body, logtest.Body(rec.Offset, rec.BodyBytes)) {
			return c, fmt.Errorf("record %d has another body", rec.Offset)
		}
		if rec.Lost && len(rec.Head) == 0 {
			c.headless = append(c.headless, rec.Offset)
		} else if !bytes.Equal(rec.Head, logtest.Head(rec.Offset)) {
			return c, fmt.Errorf("record %d has another head", rec.Offset)
		}
	}
}

// reopenAndRead starts on the folder, reads the log and stops.
func reopenAndRead(t testing.TB, fsys vfs.FS) (contents, error) {
	t.Helper()
	s := openStore(t, Options{FS: fsys})
	defer func() { must(t, s.Close()) }()
	l, err := s.Open(t.Context(), orders)
	if err != nil {
		return contents{}, err
	}
	return readAll(l)
}

func segmentsOf(t testing.TB, fsys vfs.FS) []*segment {
	t.Helper()
	ls, err := listLog(fsys, ordersDir)
	must(t, err)
	return ls.segments
}

// edit durably changes a file's contents.
func edit(t testing.TB, fsys vfs.FS, path string, change func([]byte) []byte) {
	t.Helper()
	b, err := readFile(fsys, path)
	must(t, err)
	must(t, replaceFile(fsys, path, func(f vfs.File) error {
		_, err := f.WriteAt(change(b), 0)
		return err
	}))
}

func flip(pos int64) func([]byte) []byte {
	return func(b []byte) []byte {
		b[pos] ^= 0x10
		return b
	}
}

// meter counts a Mem's operations. Read it only while the file system is idle.
type meter struct{ ops, bytes map[vfs.OpKind]int }

func measure(m *vfs.Mem) meter {
	counts := meter{map[vfs.OpKind]int{}, map[vfs.OpKind]int{}}
	m.SetFault(func(op vfs.Op) error {
		counts.ops[op.Kind]++
		counts.bytes[op.Kind] += op.Bytes
		return nil
	})
	return counts
}

package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/shardlog"
	"github.com/sluice/sluice/internal/shardlog/vfs"
)

func openOnDisk(b *testing.B, dir string) *Store {
	b.Helper()
	s, err := Open(dir, Options{})
	must(b, err)
	b.Cleanup(func() { must(b, s.Close()) })
	return s
}

// BenchmarkAppendSync sets the log beside a bare write and sync of each record.
func BenchmarkAppendSync(b *testing.B) {
	for _, c := range []struct{ callers, bodyBytes int }{{1, 320}, {64, 320}, {2, 4 << 20}} {
		head, body := make([]byte, 64), make([]byte, c.bodyBytes)
		b.Run(fmt.Sprintf("bytes=%d/callers=%d/log", c.bodyBytes, c.callers), func(b *testing.B) {
			l := openLog(b, openOnDisk(b, b.TempDir()), orders)
			parts := [][]byte{body}
			share(b, c.callers, c.bodyBytes, func(int64) error {
				offset, err := l.Append(head, parts...)
				return errors.Join(err, l.Sync(b.Context(), offset))
			})
		})
		b.Run(fmt.Sprintf("bytes=%d/callers=%d/bare", c.bodyBytes, c.callers), func(b *testing.B) {
			f, err := vfs.OS().Create(filepath.Join(b.TempDir(), "bare"))
			must(b, err)
			defer closeQuietly(f)
			share(b, c.callers, c.bodyBytes, func(i int64) error {
				_, err := f.WriteAt(body, i*int64(len(body)))
				return errors.Join(err, f.Sync())
			})
		})
	}
}

// share has callers do op b.N times between them.
func share(b *testing.B, callers, bytes int, op func(i int64) error) {
	b.Helper()
	b.ReportAllocs()
	b.SetBytes(int64(bytes))
	b.ResetTimer()
	var wg sync.WaitGroup
	var started atomic.Int64
	for range callers {
		wg.Go(func() {
			for i := started.Add(1); i <= int64(b.N); i = started.Add(1) {
				if err := op(i - 1); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	b.StopTimer()
}

// BenchmarkOpenBacklog recovers 200 logs that hold 5 GiB and did not stop cleanly.
func BenchmarkOpenBacklog(b *testing.B) {
	if os.Getenv("SLUICE_BIG_DISK") == "" {
		b.Skip("writes 5 GiB; set SLUICE_BIG_DISK=1")
	}
	const logs, bodyBytes = 200, 256 << 10
	dir, body := b.TempDir(), make([]byte, bodyBytes)
	s := openOnDisk(b, dir)
	for shard := range logs {
		l := openLog(b, s, shardlog.Name{Stream: "s", Shard: shard})
		for l.Size() < 5<<30/logs {
			offset, err := l.Append(nil, body)
			must(b, errors.Join(err, l.Sync(b.Context(), offset/8*8)))
		}
		must(b, l.Checkpoint(b.Context(), 1, body[:1000]))
	}
	must(b, s.Close())
	for b.Loop() {
		b.StopTimer()
		removeTrailers(b, s.root)
		b.StartTimer()
		s := openOnDisk(b, dir)
		for shard := range logs {
			openLog(b, s, shardlog.Name{Stream: "s", Shard: shard})
		}
		must(b, s.Close())
	}
}

func removeTrailers(b *testing.B, root string) {
	b.Helper()
	names, err := listLogs(vfs.OS(), root)
	must(b, err)
	for _, name := range names {
		ls, err := listLog(vfs.OS(), filepath.Join(root, dirName(name)))
		must(b, err)
		last := ls.segments[len(ls.segments)-1]
		must(b, os.Truncate(last.path, last.size-headerBytes))
	}
}

// BenchmarkIdleLog reports the memory of a quiet log with a reader at its end.
func BenchmarkIdleLog(b *testing.B) {
	inUse := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // Pools empty in two steps.
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc + m.StackInuse)
	}
	s, before := openOnDisk(b, b.TempDir()), inUse()
	var readers []shardlog.Reader
	for b.Loop() {
		l := openLog(b, s, shardlog.Name{Stream: "s", Shard: len(readers)})
		write(b, l, 10, 320)
		r := l.Read(0)
		for ok := true; ok; {
			_, ok, _ = r.Next()
		}
		readers = append(readers, r)
	}
	b.ReportMetric((inUse()-before)/float64(len(readers)), "B/log")
	runtime.KeepAlive(readers)
}

package disk

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/shardlog/vfs"
)

// lazyFS silently leaves out some operations, as a faulty log would.
type lazyFS struct {
	vfs.FS
	skip func(kind vfs.OpKind, path string) bool
}

func (l lazyFS) SyncDir(dir string) error {
	if l.skip(vfs.OpSyncDir, dir) {
		return nil
	}
	return l.FS.SyncDir(dir)
}

func (l lazyFS) Open(path string) (vfs.File, error) {
	f, err := l.FS.Open(path)
	return lazyFile{f, l, path}, err
}

func (l lazyFS) Create(path string) (vfs.File, error) {
	f, err := l.FS.Create(path)
	return lazyFile{f, l, path}, err
}

type lazyFile struct {
	vfs.File
	fs   lazyFS
	path string
}

func (f lazyFile) Sync() error {
	if f.fs.skip(vfs.OpSync, f.path) {
		return nil
	}
	return f.File.Sync()
}

// WriteAt can skip a write of what already reads back, which is how a recovery
// that trusted the cache would behave.
func (f lazyFile) WriteAt(p []byte, pos int64) (int, error) {
	if f.fs.skip(vfs.OpWrite, f.path) {
		there := make([]byte, len(p))
		if _, err := f.ReadAt(there, pos); err == nil && bytes.Equal(there, p) {
			return len(p), nil
		}
	}
	return f.File.WriteAt(p, pos)
}

func TestCrashSuiteNoticesEachMissingPrecaution(t *testing.T) {
	for name, mutant := range map[string]func(*vfs.Mem) vfs.FS{
		"all file syncs":                   func(m *vfs.Mem) vfs.FS { m.IgnoreSyncs(true); return m },
		"segment sync":                     skipping(vfs.OpSync, ".seg"),
		"sync of the first checkpoint":     skipping(vfs.OpSync, "checkpoint.a"),
		"sync of the second checkpoint":    skipping(vfs.OpSync, "checkpoint.b"),
		"sync of the log's directory":      skipping(vfs.OpSyncDir, ordersDir),
		"sync of the store's directory":    skipping(vfs.OpSyncDir, rootName),
		"sync of the data folder's parent": skipping(vfs.OpSyncDir, "/var"),
		"rewrite of the unproven tail":     skipping(vfs.OpWrite, ".seg"),
	} {
		t.Run(name, func(t *testing.T) {
			err := sweep(t, 200, syscall.EIO, false, mutant)
			if err == nil {
				t.Fatal("the suite passed without it")
			}
			t.Log(err)
		})
	}
}

func skipping(kind vfs.OpKind, suffix string) func(*vfs.Mem) vfs.FS {
	return func(m *vfs.Mem) vfs.FS {
		return lazyFS{m, func(k vfs.OpKind, path string) bool { return k == kind && strings.HasSuffix(path, suffix) }}
	}
}

// The second copy's sync fails, the process restarts and finds both copies fine
// in the cache, and the power fails while it overwrites the first. The sweeps
// seldom line up these three.
func TestCheckpointSurvivesWhenItsSecondCopyWasOnlyCached(t *testing.T) {
	losses := func(wrap func(*vfs.Mem) vfs.FS) (n int) {
		for seed := range uint64(50) {
			mem := vfs.NewMem(seed)
			checkpointUntil(t, mem, wrap, 'x', "checkpoint.b", syscall.EIO)
			mem = mem.Kill()
			checkpointUntil(t, mem, wrap, 'y', "checkpoint.a", vfs.ErrCrashed)
			if !hasCheckpoint(t.Context(), openStore(t, Options{FS: mem.Crash()})) {
				n++
			}
		}
		return n
	}
	if with, without := losses(unchanged), losses(skipping(vfs.OpWrite, "checkpoint.b")); with > 0 || without == 0 {
		t.Errorf("lost %d checkpoints, and %d without the rewrite; want none, and some", with, without)
	}
}

// checkpointUntil writes a checkpoint, and fails the sync of one of its files.
func checkpointUntil(t *testing.T, mem *vfs.Mem, wrap func(*vfs.Mem) vfs.FS, fill byte, file string, fault error) {
	t.Helper()
	l := openLog(t, openStore(t, Options{FS: wrap(mem)}), orders)
	mem.SetFault(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync && strings.HasSuffix(op.Path, file) {
			return fault
		}
		return nil
	})
	if err := l.Checkpoint(t.Context(), 0, bytes.Repeat([]byte{fill}, 200)); !errors.Is(err, fault) {
		t.Fatalf("Checkpoint = %v; want %v", err, fault)
	}
}

func hasCheckpoint(ctx context.Context, s *Store) bool {
	l, err := s.Open(ctx, orders)
	if err != nil {
		return false
	}
	_, state, err := l.LastCheckpoint(ctx)
	return err == nil && len(state) > 0
}

package vfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, fsys FS, path string, pos int64, b []byte) File {
	t.Helper()
	f, err := fsys.Create(path)
	must(t, err)
	t.Cleanup(func() { must(t, f.Close()) })
	_, err = f.WriteAt(b, pos)
	must(t, err)
	return f
}

func get(t *testing.T, fsys FS, path string) []byte {
	t.Helper()
	f, err := fsys.Open(path)
	must(t, err)
	b, err := io.ReadAll(io.NewSectionReader(f, 0, 1<<20))
	must(t, errors.Join(err, f.Close()))
	return b
}

func TestMemBehavesLikeTheRealFileSystem(t *testing.T) {
	for dir, fsys := range map[string]FS{t.TempDir(): OS(), "/": NewMem(1)} {
		path := func(name string) string { return filepath.Join(dir, "d", name) }
		must(t, fsys.Mkdir(path("")))
		_, openErr := fsys.Open(path("a"))
		if !errors.Is(openErr, fs.ErrNotExist) || !errors.Is(fsys.Mkdir(path("")), fs.ErrExist) ||
			!errors.Is(fsys.Mkdir(path("x/y")), fs.ErrNotExist) || !errors.Is(fsys.Remove(path("a")), fs.ErrNotExist) {
			t.Errorf("%T: wrong error for a missing or present name", fsys)
		}
		must(t, put(t, fsys, path("a"), 0, []byte("hello")).Truncate(2))
		must(t, put(t, fsys, path("a"), 4, []byte("y")).Sync())
		put(t, fsys, path("b"), 0, []byte("replaced"))
		must(t, put(t, fsys, path("c"), 0, nil).Allocate(5000))
		must(t, errors.Join(fsys.Rename(path("a"), path("b")), fsys.SyncDir(path(""))))
		entries, err := fsys.List(path(""))
		if got := get(t, fsys, path("b")); err != nil || string(got) != "he\x00\x00y" || !slices.Equal(entries, []Entry{{"b", 5, false}, {"c", 5000, false}}) {
			t.Errorf("%T: read %q and listed %v, %v", fsys, got, entries, err)
		}
		if free, total, err := fsys.Space(dir); err != nil || free <= 0 || free >= total {
			t.Errorf("%T: Space = %d, %d, %v", fsys, free, total, err)
		}
	}
}

func TestCrashKeepsWhatWasSyncedAndAnyPartOfTheRest(t *testing.T) {
	ones := bytes.Repeat([]byte{1}, 4*sectorBytes)
	seen := map[string]bool{}
	for seed := range uint64(100) {
		m := NewMem(seed)
		must(t, errors.Join(put(t, m, "/a", 0, ones).Sync(), m.SyncDir("/")))
		f := put(t, m, "/a", int64(len(ones)), ones)
		must(t, put(t, m, "/unnamed", 0, ones).Sync())
		m = m.Crash()
		if err := f.Sync(); !errors.Is(err, ErrCrashed) {
			t.Fatalf("seed %d: a file from before the crash answered %v", seed, err)
		}
		rest, kept := bytes.CutPrefix(get(t, m, "/a"), ones)
		if !kept {
			t.Fatalf("seed %d: synced bytes were lost", seed)
		}
		entries, err := m.List("/")
		must(t, err)
		for outcome, happened := range map[string]bool{
			"nothing": len(rest) == 0, "all": bytes.Equal(rest, ones), "hole": bytes.Contains(rest, []byte{0, 1}),
			"name lost": len(entries) == 1, "name kept": len(entries) == 2,
		} {
			if happened {
				seen[outcome] = true
			}
		}
	}
	if len(seen) != 5 {
		t.Errorf("saw only %v", seen)
	}
}

func TestFailedSyncCanLoseBytesThatStillReadBack(t *testing.T) {
	ones := bytes.Repeat([]byte{1}, 4*sectorBytes)
	for seed := range uint64(20) {
		m := NewMem(seed)
		f := put(t, m, "/a", 0, ones)
		m.SetFault(func(Op) error { return syscall.EIO })
		if err := f.Sync(); !errors.Is(err, syscall.EIO) {
			t.Fatalf("Sync = %v", err)
		}
		m.SetFault(nil)
		must(t, errors.Join(f.Sync(), m.SyncDir("/")))
		m = m.Kill()
		if bytes.Equal(get(t, m, "/a"), ones) && !bytes.Equal(get(t, m.Crash(), "/a"), ones) {
			return
		}
	}
	t.Error("a second sync always made up for the first")
}

func TestFullVolumeRefusesGrowthButNotOverwrites(t *testing.T) {
	m := NewMem(1)
	m.SetCapacity(100)
	f := put(t, m, "/a", 0, make([]byte, 60))
	if n, err := f.WriteAt(make([]byte, 60), 60); n != 40 || !IsFull(err) {
		t.Errorf("WriteAt = %d, %v; want a short write on a full volume", n, err)
	}
	put(t, m, "/a", 0, make([]byte, 100))
	must(t, m.Remove("/a"))
	put(t, m, "/b", 0, make([]byte, 100))
}

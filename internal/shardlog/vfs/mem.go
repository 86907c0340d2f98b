package vfs

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// ErrCrashed is what a Mem and its files answer after a crash.
var ErrCrashed = errors.New("the machine has crashed")

// OpKind is a kind of operation that can be made to fail.
type OpKind string

// The kinds of operation.
const (
	OpOpen     OpKind = "open"
	OpRead     OpKind = "read"
	OpList     OpKind = "list"
	OpCreate   OpKind = "create"
	OpMkdir    OpKind = "mkdir"
	OpWrite    OpKind = "write"
	OpTruncate OpKind = "truncate"
	OpSync     OpKind = "sync"
	OpSyncDir  OpKind = "syncdir"
	OpRename   OpKind = "rename"
	OpRemove   OpKind = "remove"
)

// Op is an operation that is about to happen.
type Op struct {
	Kind  OpKind
	Path  string
	Bytes int // of a read or write
}

// Mem is an in-memory file system for tests, as seen by one run of a process.
// It starts no goroutine and holds no lock while it sleeps, so it works under
// testing/synctest. The same seed and operations give the same outcome.
type Mem struct {
	mu       sync.Mutex // guards all of Mem, its files and its nodes
	root     *node
	rng      *rand.Rand
	settings memSettings
	used     int64
	fault    func(Op) error
	halted   bool
	next     *Mem // the successor, once there is one
	locks    map[string]bool
	open     int
}

// memSettings describe the hardware, and so outlive a crash.
type memSettings struct {
	capacity    int64
	syncDelay   time.Duration
	ignoreSyncs bool
}

// NewMem returns an empty file system on a volume of 1 TiB.
func NewMem(seed uint64) *Mem {
	return &Mem{
		root:     newDir(),
		rng:      rand.New(rand.NewPCG(seed, 0)),
		settings: memSettings{capacity: 1 << 40},
		locks:    map[string]bool{},
	}
}

// SetFault has fault asked before each operation; nil removes it. An error
// fails the operation: a write then stores a random prefix, and a sync forgets
// a random part of what it should have stored, for good. ErrCrashed also stops
// the machine, so that every later operation fails until Crash or Kill.
// fault runs under the Mem's lock, and must neither block nor use the Mem.
func (m *Mem) SetFault(fault func(Op) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fault = fault
}

// SetCapacity sets the size of the volume. Files cannot grow past it.
func (m *Mem) SetCapacity(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settings.capacity = bytes
}

// SetSyncDelay makes every sync take that long.
func (m *Mem) SetSyncDelay(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settings.syncDelay = d
}

// IgnoreSyncs makes the syncs of files succeed without storing anything, to
// show that a suite notices.
func (m *Mem) IgnoreSyncs(ignore bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settings.ignoreSyncs = ignore
}

// Used returns the bytes that all files take up.
func (m *Mem) Used() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used
}

// OpenFiles returns the number of files that are open.
func (m *Mem) OpenFiles() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.open
}

// Crash cuts the power. It returns the file system after the restart, which
// holds what was synced and a random part of the rest, has the same settings
// and no fault. From now on m fails every operation. If m has already crashed
// or been killed, the result is the same as it was then.
func (m *Mem) Crash() *Mem { return m.restart(true) }

// Kill is like Crash, but ends only the process: unsynced changes stay visible,
// and stay at the mercy of a later Crash.
func (m *Mem) Kill() *Mem { return m.restart(false) }

func (m *Mem) restart(powerCut bool) *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.next == nil {
		if powerCut {
			m.root.cutPower(m.rng)
		}
		m.next = &Mem{root: m.root, rng: m.rng, settings: m.settings, used: m.root.totalBytes(), locks: map[string]bool{}}
		m.halted = true
	}
	return m.next
}

// begin decides the fate of an operation. The caller holds mu.
func (m *Mem) begin(op Op) error {
	if m.halted {
		return pathError(string(op.Kind), op.Path, ErrCrashed)
	}
	if m.fault == nil {
		return nil
	}
	err := m.fault(op)
	m.halted = errors.Is(err, ErrCrashed)
	return pathError(string(op.Kind), op.Path, err)
}

// find returns the node at path, or nil.
func (m *Mem) find(path string) *node {
	n := m.root
	for name := range strings.SplitSeq(filepath.ToSlash(filepath.Clean(path)), "/") {
		if n != nil && name != "" && name != "." {
			n = n.entries[name]
		}
	}
	return n
}

// beginIn begins an operation on a name, and returns its directory.
func (m *Mem) beginIn(kind OpKind, path, dir string) (*node, error) {
	if err := m.begin(Op{Kind: kind, Path: path}); err != nil {
		return nil, err
	}
	if n := m.find(dir); n != nil && n.isDir() {
		return n, nil
	}
	return nil, pathError(string(kind), path, fs.ErrNotExist)
}

func (m *Mem) waitForSync() {
	m.mu.Lock()
	delay := m.settings.syncDelay
	m.mu.Unlock()
	time.Sleep(delay)
}

// Open implements FS.
func (m *Mem) Open(path string) (File, error) { return m.openFile(OpOpen, path) }

// Create implements FS.
func (m *Mem) Create(path string) (File, error) { return m.openFile(OpCreate, path) }

func (m *Mem) openFile(kind OpKind, path string) (File, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	dir, err := m.beginIn(kind, path, filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	name := filepath.Base(path)
	switch n := dir.entries[name]; {
	case n == nil && kind == OpOpen:
		return nil, pathError("open", path, fs.ErrNotExist)
	case n == nil:
		dir.change(dirChange{add: name, node: &node{}})
	case n.isDir():
		return nil, pathError("open", path, syscall.EISDIR)
	}
	m.open++
	return &memFile{m: m, path: path, node: dir.entries[name]}, nil
}

// Mkdir implements FS.
func (m *Mem) Mkdir(path string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	dir, err := m.beginIn(OpMkdir, path, filepath.Dir(path))
	if err != nil {
		return err
	}
	if m.find(path) != nil {
		return pathError("mkdir", path, fs.ErrExist)
	}
	dir.change(dirChange{add: filepath.Base(path), node: newDir()})
	return nil
}

// List implements FS.
func (m *Mem) List(path string) ([]Entry, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	dir, err := m.beginIn(OpList, path, path)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, name := range slices.Sorted(maps.Keys(dir.entries)) {
		n := dir.entries[name]
		entries = append(entries, Entry{Name: name, Bytes: n.size(), IsDir: n.isDir()})
	}
	return entries, nil
}

// Rename implements FS.
func (m *Mem) Rename(from, to string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	dir, err := m.beginIn(OpRename, from, filepath.Dir(from))
	if err != nil {
		return err
	}
	n := m.find(from)
	if n == nil {
		return pathError("rename", from, fs.ErrNotExist)
	}
	if filepath.Dir(from) != filepath.Dir(to) {
		return pathError("rename", from, syscall.EXDEV)
	}
	if old := m.find(to); old != nil && old != n {
		m.used -= old.size()
	}
	dir.change(dirChange{remove: filepath.Base(from), add: filepath.Base(to), node: n})
	return nil
}

// Remove implements FS.
func (m *Mem) Remove(path string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	dir, err := m.beginIn(OpRemove, path, filepath.Dir(path))
	if err != nil {
		return err
	}
	n := m.find(path)
	if n == nil {
		return pathError("remove", path, fs.ErrNotExist)
	}
	if len(n.entries) > 0 {
		return pathError("remove", path, syscall.ENOTEMPTY)
	}
	m.used -= n.size()
	dir.change(dirChange{remove: filepath.Base(path)})
	return nil
}

// SyncDir implements FS.
func (m *Mem) SyncDir(path string) error {
	m.waitForSync()
	m.mu.Lock()
	defer m.mu.Unlock()
	dir, err := m.beginIn(OpSyncDir, path, path)
	if err != nil {
		return err
	}
	dir.storeEntries(always)
	return nil
}

// Lock implements FS.
func (m *Mem) Lock(path string) (io.Closer, error) {
	f, err := m.Create(path)
	if err != nil {
		return nil, err
	}
	if err := f.Close(); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.locks[path] {
		return nil, pathError("lock", path, ErrLocked)
	}
	m.locks[path] = true
	return memLock{m, path}, nil
}

type memLock struct {
	m    *Mem
	path string
}

func (l memLock) Close() error {
	l.m.mu.Lock()
	defer l.m.mu.Unlock()
	delete(l.m.locks, l.path)
	return nil
}

// Space implements FS.
func (m *Mem) Space(string) (freeBytes, totalBytes int64, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.free(), m.settings.capacity, nil
}

func (m *Mem) free() int64 { return max(0, m.settings.capacity-m.used) }

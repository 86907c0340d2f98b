package vfs

import (
	"io"
	"io/fs"
	"syscall"
)

type memFile struct {
	m      *Mem
	path   string
	node   *node
	closed bool
}

// usable reports why the node must not be touched: after a crash it belongs to
// the Mem's successor. The caller holds the Mem's lock.
func (f *memFile) usable(kind OpKind) error {
	switch {
	case f.closed:
		return pathError(string(kind), f.path, fs.ErrClosed)
	case f.m.halted:
		return pathError(string(kind), f.path, ErrCrashed)
	}
	return nil
}

func (f *memFile) begin(kind OpKind, bytes int) error {
	if err := f.usable(kind); err != nil {
		return err
	}
	return f.m.begin(Op{Kind: kind, Path: f.path, Bytes: bytes})
}

func (f *memFile) ReadAt(p []byte, pos int64) (int, error) {
	f.m.mu.Lock()
	defer f.m.mu.Unlock()
	if err := f.begin(OpRead, len(p)); err != nil {
		return 0, err
	}
	cached := f.node.cached
	if n := copy(p, cached[min(pos, int64(len(cached))):]); n < len(p) {
		return n, io.EOF
	}
	return len(p), nil
}

func (f *memFile) WriteAt(p []byte, pos int64) (int, error) {
	f.m.mu.Lock()
	defer f.m.mu.Unlock()
	if err := f.usable(OpWrite); err != nil {
		return 0, err
	}
	err := f.begin(OpWrite, len(p))
	if err != nil {
		p = p[:f.m.rng.IntN(len(p)+1)]
	}
	before := f.node.size()
	if room := max(0, before+f.m.free()-pos); room < int64(len(p)) {
		p = p[:room]
		if err == nil {
			err = pathError("write", f.path, syscall.ENOSPC)
		}
	}
	f.node.write(p, int(pos))
	f.m.used += f.node.size() - before
	return len(p), err
}

func (f *memFile) Size() (int64, error) {
	f.m.mu.Lock()
	defer f.m.mu.Unlock()
	if err := f.usable(OpRead); err != nil {
		return 0, err
	}
	return f.node.size(), nil
}

func (f *memFile) Truncate(size int64) error {
	return f.resize(size, func() { f.node.truncate(int(size)) })
}

// Allocate only counts the space, so that a large reserve costs no memory.
func (f *memFile) Allocate(size int64) error {
	return f.resize(size, func() { f.node.allocated = max(f.node.allocated, size) })
}

func (f *memFile) resize(size int64, apply func()) error {
	f.m.mu.Lock()
	defer f.m.mu.Unlock()
	if err := f.begin(OpTruncate, 0); err != nil {
		return err
	}
	before := f.node.size()
	if size-before > f.m.free() {
		return pathError("resize", f.path, syscall.ENOSPC)
	}
	apply()
	f.m.used += f.node.size() - before
	return nil
}

func (f *memFile) Sync() error {
	f.m.waitForSync()
	f.m.mu.Lock()
	defer f.m.mu.Unlock()
	if err := f.usable(OpSync); err != nil {
		return err
	}
	err := f.begin(OpSync, 0)
	switch {
	case f.m.halted || f.m.settings.ignoreSyncs:
	case err != nil:
		f.node.failSync(f.m.rng)
	default:
		f.node.sync()
	}
	return err
}

func (f *memFile) Close() error {
	f.m.mu.Lock()
	defer f.m.mu.Unlock()
	if f.closed {
		return pathError("close", f.path, fs.ErrClosed)
	}
	f.closed = true
	f.m.open--
	return nil
}

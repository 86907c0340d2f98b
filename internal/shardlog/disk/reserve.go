package disk

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/shardlog"
	"github.com/sluice/sluice/internal/shardlog/vfs"
)

const (
	maxReserveBytes = 16 << 20
	// reserveShare caps the reserve at this fraction of a small volume.
	reserveShare  = 16
	refillBackoff = time.Second
)

var errVolumeFull = fmt.Errorf("%w: the data folder's volume is full; rows are taken again once delivery, or you, have freed space", shardlog.ErrFull)

// reserve is a file that holds space for the way out of a full disk: recovery,
// checkpoints and trims. Once the volume is full, appends are refused until
// there is room for the file and as much again. The file is given up only when
// something other than records needs the space, and no record may then use it.
type reserve struct {
	fs     vfs.FS
	root   string
	logger *slog.Logger

	full        atomic.Bool
	released    atomic.Bool  // the file's space is free, and not for records
	nextAttempt atomic.Int64 // in Unix nanoseconds
	attempts    sync.WaitGroup
	mu          sync.Mutex // guards the file, which is never synced
}

func newReserve(fsys vfs.FS, root string, logger *slog.Logger) *reserve {
	r := &reserve{fs: fsys, root: root, logger: logger}
	if err := r.allocate(); vfs.IsFull(err) {
		r.noteFull()
	} else if err != nil {
		logger.Warn("cannot set disk space aside; a full disk may need a person", "error", err)
	}
	return r
}

func (r *reserve) path() string { return filepath.Join(r.root, reserveName) }

func (r *reserve) allocate() error {
	free, total, err := r.fs.Space(r.root)
	if err != nil || total == 0 { // Some network volumes give no size.
		return err
	}
	f, err := r.fs.Create(r.path())
	if err != nil {
		return err
	}
	defer closeQuietly(f)
	held, err := f.Size()
	switch want := min(maxReserveBytes, total/reserveShare); {
	case err != nil:
		return err
	case free+held < 2*want:
		return syscall.ENOSPC
	case held < want:
		return f.Allocate(want)
	}
	return nil
}

// noteFull stops appends.
func (r *reserve) noteFull() {
	if !r.full.Swap(true) {
		r.logger.Error("the data folder's volume is full; refusing rows until there is space", "folder", r.root)
	}
}

// release gives the space up.
func (r *reserve) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.noteFull()
	r.released.Store(true)
	if err := removeIfPresent(r.fs, r.path()); err != nil {
		r.logger.Warn("cannot free the disk space that was set aside", "error", err)
	}
}

// spend runs op, and again with the reserve's space if the volume is full.
func (r *reserve) spend(op func() error) error {
	err := op()
	if vfs.IsFull(err) {
		r.release()
		err = op()
	}
	return err
}

// refill takes the space back if there is enough.
func (r *reserve) refill() {
	if !r.full.Load() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.full.Load() && r.allocate() == nil {
		r.released.Store(false)
		r.full.Store(false)
		r.logger.Info("the data folder's volume has space again", "folder", r.root)
	}
}

// admit says whether an append may use the volume. It does no I/O itself, but
// now and then has somebody look whether space was freed from outside.
func (r *reserve) admit() error {
	if !r.full.Load() {
		return nil
	}
	now, due := time.Now().UnixNano(), r.nextAttempt.Load()
	if now >= due && r.nextAttempt.CompareAndSwap(due, now+int64(refillBackoff)) {
		r.attempts.Go(r.refill)
	}
	return errVolumeFull
}

// close must follow the last admit.
func (r *reserve) close() { r.attempts.Wait() }

package disk

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"path/filepath"

	"github.com/sluice/sluice/internal/shardlog"
	"github.com/sluice/sluice/internal/shardlog/vfs"
)

// A copy of the checkpoint, little-endian. The CRC covers all that follows it.
//
//	0     4        12        20           28
//	| CRC | log id | through | state size | state ...
const checkpointHeaderBytes = 28

const (
	firstCopy = iota
	secondCopy
)

var checkpointNames = [...]string{firstCopy: "checkpoint.a", secondCopy: "checkpoint.b"}

type checkpoint struct {
	through shardlog.Offset
	state   []byte
}

// checkpointFiles keeps a checkpoint in two copies, overwritten in place one
// after the other. While one is being written the other is whole and durable,
// and at rest either stands in for the other. The first is never the older.
type checkpointFiles struct {
	fs      vfs.FS
	dir     string
	log     uint64
	through shardlog.Offset
	exists  bool
	// proven marks the copies that this process has written and synced.
	proven [2]bool
}

// checkpointCopy is one file as it was found.
type checkpointCopy struct {
	checkpoint
	raw   []byte // empty if the file is missing
	valid bool
}

func (c *checkpointFiles) path(i int) string { return filepath.Join(c.dir, checkpointNames[i]) }

func (c *checkpointFiles) read(i int) (checkpointCopy, error) {
	b, err := readFile(c.fs, c.path(i))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return checkpointCopy{}, err
	}
	found := checkpointCopy{raw: b}
	if len(b) < checkpointHeaderBytes || le.Uint64(b[20:]) > uint64(len(b)-checkpointHeaderBytes) {
		return found, nil
	}
	b = b[:checkpointHeaderBytes+le.Uint64(b[20:])]
	if found.valid = le.Uint32(b) == checksum(b[4:]) && le.Uint64(b[4:]) == c.log; found.valid {
		found.through = shardlog.Offset(le.Uint64(b[12:]))
		if len(b) > checkpointHeaderBytes {
			found.state = b[checkpointHeaderBytes:]
		}
	}
	return found, nil
}

// checkpointSurvey is the state of both copies.
type checkpointSurvey struct {
	checkpoint
	copies [2]checkpointCopy
	exists bool // a copy is valid
	lost   bool // none is, though one must have been
}

// survey reads both copies for a log whose first kept record is first.
func (c *checkpointFiles) survey(first shardlog.Offset) (s checkpointSurvey, err error) {
	for _, i := range [...]int{secondCopy, firstCopy} {
		if s.copies[i], err = c.read(i); err != nil {
			return s, err
		}
		if s.copies[i].valid {
			s.checkpoint, s.exists = s.copies[i].checkpoint, true
		}
	}
	// A lone bad first copy is a torn first checkpoint.
	s.lost = !s.exists && (len(s.copies[secondCopy].raw) > 0 || first > 1)
	return s, nil
}

func (s checkpointSurvey) copiesAgree() bool {
	a, b := s.copies[firstCopy], s.copies[secondCopy]
	return a.valid && b.valid && a.through == b.through && string(a.state) == string(b.state)
}

func (c *checkpointFiles) damage() *Damage {
	return &Damage{Path: c.path(firstCopy), Problem: "both copies of the checkpoint are damaged or missing"}
}

// recover loads the checkpoint and makes sure that it is durable.
func (c *checkpointFiles) recover(first shardlog.Offset, logger *slog.Logger) error {
	s, err := c.survey(first)
	if err != nil {
		return err
	}
	if s.lost {
		return c.damage()
	}
	c.through, c.exists = s.through, s.exists
	if !s.exists || s.copiesAgree() { // The second is written only once the first is durable.
		return nil
	}
	logger.Warn("the copies of a checkpoint differ; restoring one from the other", "folder", c.dir)
	err = c.write(firstCopy, s.checkpoint)
	if err == nil || !s.copies[firstCopy].valid && vfs.IsFull(err) {
		if err = c.write(secondCopy, s.checkpoint); vfs.IsFull(err) {
			return nil // One durable copy is enough to deliver and trim.
		}
	}
	return err
}

func (c *checkpointFiles) load() (checkpoint, error) {
	if !c.exists {
		return checkpoint{}, nil
	}
	for i := range checkpointNames {
		if found, err := c.read(i); err != nil || found.valid {
			return found.checkpoint, err
		}
	}
	return checkpoint{}, c.damage()
}

// replace may be repeated after an error.
func (c *checkpointFiles) replace(next checkpoint) error {
	if c.exists && !c.proven[secondCopy] {
		// It is about to be the only copy, and may so far be only in the cache.
		current, err := c.load()
		if err != nil {
			return err
		}
		if err := c.write(secondCopy, current); err != nil {
			return err
		}
	}
	if err := c.write(firstCopy, next); err != nil {
		return err
	}
	c.through, c.exists = next.through, true
	return c.write(secondCopy, next)
}

func (c *checkpointFiles) write(i int, cp checkpoint) error {
	nameIsDurable := c.proven[i]
	c.proven[i] = false
	f, err := c.fs.Create(c.path(i))
	if err != nil {
		return err
	}
	defer closeQuietly(f)
	if err := c.encode(f, cp); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if !nameIsDurable {
		if err := c.fs.SyncDir(c.dir); err != nil {
			return err
		}
	}
	c.proven[i] = true
	return nil
}

func (c *checkpointFiles) encode(f vfs.File, cp checkpoint) error {
	h := make([]byte, checkpointHeaderBytes)
	le.PutUint64(h[4:], c.log)
	le.PutUint64(h[12:], uint64(cp.through))
	le.PutUint64(h[20:], uint64(len(cp.state)))
	le.PutUint32(h, crc32.Update(checksum(h[4:]), castagnoli, cp.state))
	if _, err := f.WriteAt(h, 0); err != nil {
		return err
	}
	if _, err := f.WriteAt(cp.state, checkpointHeaderBytes); err != nil {
		return err
	}
	// Some slack spares the sync a change of size, and a full disk a new block.
	size, err := f.Size()
	if need := int64(checkpointHeaderBytes + len(cp.state)); err == nil && size > 2*need {
		return f.Truncate(need)
	}
	return err
}

// beginUpkeep takes the upkeep lock of a log that still works.
func (l *diskLog) beginUpkeep(ctx context.Context) error {
	if err := l.upkeep.lockContext(ctx); err != nil {
		return err
	}
	err := l.Fence(ctx)
	if err != nil {
		l.upkeep.unlock()
	}
	return err
}

func (l *diskLog) Checkpoint(ctx context.Context, through shardlog.Offset, state []byte) error {
	if err := l.Sync(ctx, through); err != nil {
		return err
	}
	if err := l.beginUpkeep(ctx); err != nil {
		return err
	}
	defer l.upkeep.unlock()
	if through < l.checkpoint.through {
		return fmt.Errorf("log %s: cannot move the checkpoint back from record %d to %d", l.name, l.checkpoint.through, through)
	}
	if err := l.store.writes.lockContext(ctx); err != nil {
		return err
	}
	defer l.store.writes.unlock()
	if err := l.store.reserve.spend(func() error { return l.checkpoint.replace(checkpoint{through, state}) }); err != nil {
		return l.fail("checkpoint", err)
	}
	return nil
}

func (l *diskLog) LastCheckpoint(ctx context.Context) (shardlog.Offset, []byte, error) {
	if err := l.beginUpkeep(ctx); err != nil {
		return 0, nil, err
	}
	defer l.upkeep.unlock()
	cp, err := l.checkpoint.load()
	if err != nil {
		return 0, nil, fmt.Errorf("log %s: read checkpoint: %w", l.name, err)
	}
	return cp.through, cp.state, nil
}

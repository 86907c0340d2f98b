package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/sluice/sluice/internal/shardlog"
	"github.com/sluice/sluice/internal/shardlog/vfs"
)

// Report describes one log as Inspect or Repair found it.
type Report struct {
	Name shardlog.Name
	ID   string
	// First and Last bound the records kept; Last is below First if none is.
	First, Last shardlog.Offset
	Checkpoint  shardlog.Offset
	Bytes       int64
	// Lost counts the kept records that an earlier repair gave up.
	Lost int
	// Damage is what only Repair can cure.
	Damage []*Damage
	// CheckpointLost says that the damage includes both copies of the checkpoint.
	CheckpointLost bool
	// Notes describe what the next start will heal by itself.
	Notes []string
	// KeptAside lists the copies that Repair made of damaged files.
	KeptAside []string
}

// Inspect verifies every byte of every log in the data folder dir and changes
// none. The folder must not be in use. Of opts, Owner is ignored. If some logs
// cannot be read, the reports of the others come with the error.
func Inspect(ctx context.Context, dir string, opts Options) ([]Report, error) {
	return examineFolder(ctx, dir, opts.withDefaults(), false)
}

// Repair is like Inspect, but cures the damage that it reports. It keeps a copy
// of each damaged file, saves every intact record, and puts a Lost record in
// the place of each other one. If the checkpoint is lost, the new one has no
// state and stands just before the first record kept. An interrupted Repair
// can be run again.
func Repair(ctx context.Context, dir string, opts Options) ([]Report, error) {
	return examineFolder(ctx, dir, opts.withDefaults(), true)
}

func examineFolder(ctx context.Context, dir string, opts Options, repair bool) (reports []Report, err error) {
	root := filepath.Join(dir, rootName)
	if _, err := opts.FS.List(root); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not a data folder; give the folder that Sluice runs with as --data: %w", dir, err)
	}
	lock, err := lockFolder(opts.FS, root)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if _, err := readFormat(opts.FS, root); errors.Is(err, fs.ErrNotExist) {
		return nil, unreadableFormat(filepath.Join(root, formatName))
	} else if err != nil {
		return nil, err
	}
	names, err := listLogs(opts.FS, root)
	for _, name := range names {
		if ctx.Err() != nil {
			return reports, errors.Join(err, ctx.Err())
		}
		e := examiner{fs: opts.FS, opts: opts, repair: repair, Report: Report{Name: name, First: 1}}
		if failure := e.examine(ctx, filepath.Join(root, dirName(name))); failure != nil {
			err = errors.Join(err, fmt.Errorf("log %s: %w", name, classify(failure)))
			continue
		}
		reports = append(reports, e.Report)
	}
	return reports, err
}

// examiner goes through one log.
type examiner struct {
	Report
	fs     vfs.FS
	opts   Options
	repair bool
}

func (e *examiner) examine(ctx context.Context, dir string) error {
	ls, err := listLog(e.fs, dir)
	if err != nil {
		return err
	}
	if ls.unborn() {
		e.Notes = append(e.Notes, "the log's creation was interrupted; it holds no records")
		return nil
	}
	if ls, err = e.examineStart(ls); err != nil {
		return err
	}
	e.ID, e.First, e.Last = formatID(ls.log), ls.first, ls.first-1
	if err := e.examineCheckpoint(ls); err != nil {
		return err
	}
	for i, seg := range ls.segments {
		want := extent{through: e.Checkpoint}
		if i+1 < len(ls.segments) {
			want = extent{through: ls.segments[i+1].base - 1, sealed: true}
		}
		if err := e.examineSegment(ctx, seg, want); err != nil {
			return err
		}
	}
	return nil
}

// examineStart returns the listing as it is, or would be, after a repair.
func (e *examiner) examineStart(ls listing) (listing, error) {
	d := ls.startDamage()
	switch {
	case d == nil:
		return ls, nil
	case ls.first == 0:
		e.Damage, ls.first = append(e.Damage, d), ls.segments[0].base
		if e.repair {
			return ls, createEmpty(e.fs, filepath.Join(ls.dir, start{ls.first, ls.log}.fileName()))
		}
		return ls, nil
	case e.repair:
		// An empty segment in the gap is then mended like one that was cut short.
		if len(ls.segments) == 0 {
			e.Damage = append(e.Damage, d)
		}
		return e.restoreFirstSegment(ls)
	}
	e.Damage = append(e.Damage, d)
	return ls, nil
}

func (e *examiner) examineCheckpoint(ls listing) error {
	files := &checkpointFiles{fs: e.fs, dir: ls.dir, log: ls.log}
	s, err := files.survey(ls.first)
	if err != nil {
		return err
	}
	e.Checkpoint, e.CheckpointLost = s.through, s.lost
	if s.exists && !s.copiesAgree() {
		e.Notes = append(e.Notes, "one copy of the checkpoint is damaged or behind; the other will restore it")
	}
	if !s.lost {
		return nil
	}
	e.Damage = append(e.Damage, files.damage())
	if e.repair {
		return e.resetCheckpoint(files, s, ls.first)
	}
	return nil
}

func (e *examiner) examineSegment(ctx context.Context, seg *segment, want extent) error {
	sc, err := openScanner(ctx, e.fs, seg)
	if err != nil {
		return err
	}
	defer sc.close()
	damaged := false
	end, err := walkSegment(sc, seg.path, want, func(p piece) error {
		if p.damage != nil {
			e.Damage, damaged = append(e.Damage, p.damage), true
		} else if p.frame.kind == kindLost {
			e.Lost++
		}
		return nil
	})
	if err != nil {
		return err
	}
	e.Last, e.Bytes = end.offset-1, e.Bytes+seg.size
	if rest, err := tornBytes(sc, end); err != nil {
		return err
	} else if rest > 0 && !want.sealed {
		e.Notes = append(e.Notes, fmt.Sprintf("%s ends in a torn tail of %d bytes after record %d, which will be cut off", seg.path, rest, e.Last))
	}
	if damaged && e.repair {
		return e.rewriteSegment(sc, seg.path, want)
	}
	return nil
}

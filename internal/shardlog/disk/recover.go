package disk

import (
	"context"
	"io"
	"path/filepath"

	"github.com/sluice/sluice/internal/shardlog"
)

// recoverLog brings a log's directory to a state that no crash can take back.
// It reads the names, the checkpoint and the last group of frames, so its cost
// does not grow with the backlog. Damage further in is found by readers.
func recoverLog(ctx context.Context, s *Store, name shardlog.Name) (*diskLog, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	fsys := s.opts.FS
	ls, err := s.listOrCreate(filepath.Join(s.root, dirName(name)))
	if err != nil {
		return nil, err
	}
	if d := ls.startDamage(); d != nil {
		return nil, d
	}
	// The names that we go by may not be durable yet.
	if err := fsys.SyncDir(ls.dir); err != nil {
		return nil, err
	}
	for _, path := range ls.litter {
		if err := removeIfPresent(fsys, path); err != nil {
			return nil, err
		}
	}
	checkpoint := &checkpointFiles{fs: fsys, dir: ls.dir, log: ls.log}
	if err := checkpoint.recover(ls.first, s.opts.Logger); err != nil {
		return nil, err
	}
	end, err := s.recoverTail(ctx, ls.segments[len(ls.segments)-1], checkpoint.through)
	if err != nil {
		return nil, err
	}
	return newLog(s, name, ls, end, checkpoint), nil
}

func (s *Store) listOrCreate(dir string) (listing, error) {
	fsys := s.opts.FS
	if err := makeDirs(fsys, dir); err != nil {
		return listing{}, err
	}
	ls, err := listLog(fsys, dir)
	if err != nil || !ls.unborn() {
		return ls, err
	}
	if err := fsys.SyncDir(s.root); err != nil {
		return ls, err
	}
	if len(ls.segments) == 0 {
		if ls.log, err = s.random(); err != nil {
			return ls, err
		}
		_, err = s.createSegment(dir, ls.log, 1)
	} else {
		err = fsys.SyncDir(dir)
	}
	if err != nil {
		return ls, err
	}
	// The start file comes last: once it exists, a missing segment is damage.
	if err := createEmpty(fsys, filepath.Join(dir, start{1, ls.log}.fileName())); err != nil {
		return ls, err
	}
	return listLog(fsys, dir)
}

// startDamage reports whether the log fails to begin where it should.
func (ls listing) startDamage() *Damage {
	switch {
	case ls.first == 0:
		return &Damage{Path: ls.dir, Problem: problemNoStart}
	case len(ls.segments) == 0:
		return &Damage{Path: ls.dir, First: ls.first, Problem: problemMissing}
	case ls.segments[0].base > ls.first:
		return &Damage{Path: ls.dir, First: ls.first, Last: ls.segments[0].base - 1, Problem: problemMissing}
	}
	return nil
}

// tail is where a log's next record goes.
type tail struct {
	place
	vouched bool // a trailer lies there
}

// recoverTail cuts a torn tail off the last segment and makes the rest durable.
// The records up to through are known to have been durable.
func (s *Store) recoverTail(ctx context.Context, seg *segment, through shardlog.Offset) (tail, error) {
	sc, err := openScanner(ctx, s.opts.FS, seg)
	if err != nil {
		return tail{}, err
	}
	defer sc.close()
	proven, err := provenEnd(sc, seg.path)
	if err != nil {
		return tail{}, err
	}
	end, err := wholeFramesFrom(sc, proven)
	if err != nil {
		return tail{}, err
	}
	if end.offset <= through {
		return tail{}, &Damage{Path: seg.path, From: end.pos, To: sc.size, First: end.offset, Last: through,
			Problem: "records that the checkpoint covers are damaged or missing"}
	}
	if end.vouched && end.pos+headerBytes == sc.size {
		return end, nil
	}
	if torn, err := tornBytes(sc, end); err != nil {
		return tail{}, err
	} else if torn > 0 {
		s.opts.Logger.Warn("cutting off a torn tail, as a crash leaves it",
			"file", seg.path, "from_byte", end.pos, "bytes", torn, "next_record", uint64(end.offset))
	}
	// What reads back may be only in the cache, marked clean by a failed sync.
	err = inOrder(
		func() error { return sc.file.Truncate(end.pos) },
		func() error {
			sc.size = end.pos
			return sc.copyTo(io.NewOffsetWriter(sc.file, proven.pos), proven.pos, end.pos)
		},
		sc.file.Sync)
	if err != nil {
		return tail{}, err
	}
	_, err = sc.file.WriteAt(seg.trailer(end.offset, end.pos), end.pos)
	end.vouched = err == nil // Nothing depends on a trailer.
	return end, nil
}

// provenEnd returns the place up to which the segment is known to be synced.
func provenEnd(sc *scanner, path string) (place, error) {
	pos, err := sc.provenBytes()
	if err != nil || pos == 0 {
		return place{sc.base, 0}, err
	}
	if f, ok, err := sc.headerAt(pos); ok || err != nil {
		return place{f.offset, pos}, err
	}
	// The header there is torn, so ask the one before it.
	f, ok, err := sc.lastHeader(pos)
	if err != nil || ok && f.end() == pos {
		return place{f.offset + 1, pos}, err
	}
	d := &Damage{Path: path, To: pos, First: sc.base, Problem: problemHeader}
	if ok {
		d.From, d.First = f.end(), f.offset+1
	}
	return place{}, d
}

// wholeFramesFrom returns the end of the run of intact records that starts at p.
func wholeFramesFrom(sc *scanner, p place) (tail, error) {
	for {
		f, ok, err := sc.headerAt(p.pos)
		if !ok || f.offset != p.offset {
			return tail{place: p}, err
		}
		if f.kind == kindTrailer {
			return tail{place: p, vouched: true}, nil
		}
		if problem, err := sc.check(f); problem != "" {
			return tail{place: p}, err
		}
		p = place{p.offset + 1, f.end()}
	}
}

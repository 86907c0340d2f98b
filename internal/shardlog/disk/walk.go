package disk

import "github.com/sluice/sluice/internal/shardlog"

// extent is what the rest of the log says about a segment's records.
type extent struct {
	through shardlog.Offset // it held at least these
	sealed  bool            // and no others
}

// piece is one record whose frame is intact, or else a damaged stretch.
type piece struct {
	frame  found // zero if the damage took the header
	damage *Damage
}

// walkSegment accounts for each of a segment's records, in order, and returns
// where they end. A torn tail is not damage, and is left out.
func walkSegment(sc *scanner, path string, want extent, visit func(piece) error) (tail, error) {
	var proven int64
	var err error
	if !want.sealed {
		if proven, err = sc.provenBytes(); err != nil {
			return tail{}, err
		}
	}
	at := place{sc.base, 0}
	for !want.sealed || at.offset <= want.through {
		p, next, err := pieceAt(sc, path, at, want.through)
		if err != nil {
			return tail{}, err
		}
		owed := at.offset <= want.through || at.pos < proven
		if p.damage != nil && (!owed || next.offset == at.offset) {
			return tail{place: at, vouched: p.frame.kind == kindTrailer}, nil
		}
		if err := visit(p); err != nil {
			return tail{}, err
		}
		at = next
	}
	return tail{place: at}, nil
}

// pieceAt examines what lies at a place, and returns the place after it.
func pieceAt(sc *scanner, path string, at place, through shardlog.Offset) (piece, place, error) {
	f, ok, err := sc.headerAt(at.pos)
	if err != nil {
		return piece{}, at, err
	}
	if ok && f.offset == at.offset && f.kind != kindTrailer {
		p, next := piece{frame: f}, place{at.offset + 1, min(f.end(), sc.size)}
		problem, err := sc.check(f)
		if problem != "" {
			p.damage = frameDamage(path, at, f.header, problem)
			p.damage.To = next.pos
		}
		return p, next, err
	}
	next, found, err := nextFrame(sc, at)
	if !found {
		next = place{max(at.offset, through+1), sc.size}
	}
	d := &Damage{Path: path, From: at.pos, To: next.pos, First: at.offset, Last: next.offset - 1, Problem: problemHeader}
	if !ok {
		f.header = header{}
	}
	if at.pos == sc.size || f.kind == kindTrailer && !found {
		d.To, d.Problem = at.pos, problemMissing
	}
	return piece{frame: f, damage: d}, next, err
}

// nextFrame searches for the first header of a record later than at's.
func nextFrame(sc *scanner, at place) (place, bool, error) {
	for pos := at.pos + headerBytes; pos+headerBytes <= sc.size; pos++ {
		if f, ok, err := sc.headerAt(pos); err != nil || ok && f.offset > at.offset {
			return place{f.offset, pos}, ok, err
		}
	}
	return at, false, nil
}

package disk

import (
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/shardlog"
)

// Damage names a stretch of a log that cannot be trusted. As an error it
// matches shardlog.ErrCorrupt.
type Damage struct {
	Path string
	// From and To bound the bytes, To excluded. They are equal if bytes are
	// missing rather than changed.
	From, To int64
	// First and Last bound the records, both included. First is zero if none is
	// affected, and Last if only Inspect could tell how far the damage reaches.
	First, Last shardlog.Offset
	Problem     string
}

// String says where the damage is and what it is.
func (d *Damage) String() string {
	var b strings.Builder
	b.WriteString(d.Path)
	if d.To > d.From {
		fmt.Fprintf(&b, ", bytes %d to %d", d.From, d.To-1)
	} else if d.From > 0 {
		fmt.Fprintf(&b, ", at byte %d", d.From)
	}
	switch {
	case d.First == 0:
	case d.Last == 0:
		fmt.Fprintf(&b, ", from record %d", d.First)
	case d.First == d.Last:
		fmt.Fprintf(&b, ", record %d", d.First)
	default:
		fmt.Fprintf(&b, ", records %d to %d", d.First, d.Last)
	}
	return b.String() + ": " + d.Problem
}

func (d *Damage) Error() string {
	return fmt.Sprintf("%v: %s; stop Sluice, see `sluice log inspect`, and run `sluice log repair` to deliver the rest", shardlog.ErrCorrupt, d.String())
}

func (d *Damage) Unwrap() error { return shardlog.ErrCorrupt }

const (
	problemHeader  = "no valid frame header"
	problemHead    = "the head fails its checksum"
	problemBody    = "the body fails its checksum"
	problemMissing = "records are missing: a segment was cut short or removed"
	problemNoStart = "the start file is missing"
)

// frameDamage blames the one frame at p.
func frameDamage(path string, p place, h header, problem string) *Damage {
	return &Damage{Path: path, From: p.pos, To: p.pos + h.frameBytes(), First: p.offset, Last: p.offset, Problem: problem}
}

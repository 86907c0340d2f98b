package deadletter

import (
	"bytes"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/row/schema"
)

// Delivered is the set of a batch's letters that reached Snowflake before the log was restored.
// It holds hashes, and its zero value is empty.
type Delivered struct {
	pieces map[xxh3.Uint128]int  // how many rows the dead-letter table has under each id
	stems  map[xxh3.Uint128]bool // of the letters that were replayed
	whole  bool                  // one of those held the whole batch
}

// NotePiece takes the ID of a row in the dead-letter table.
func (d *Delivered) NotePiece(id string) {
	if d.pieces == nil {
		d.pieces = map[xxh3.Uint128]int{}
	}
	d.pieces[xxh3.HashString128(id)]++
}

// NoteReplayed takes the _SLUICE_ROW of a row that a replay made.
func (d *Delivered) NoteReplayed(id string) {
	if d.stems == nil {
		d.stems = map[xxh3.Uint128]bool{}
	}
	stem := StemOfRow(id)
	d.stems[xxh3.HashString128(stem)] = true
	d.whole = d.whole || stem == rowStem(stem, 0, Context{}) // Only such a letter has no row and no place.
}

// has reports whether a letter of so many pieces is in its table whole, or has been replayed.
func (d *Delivered) has(id string, row int, c Context, pieces int) bool {
	return d.pieces[xxh3.HashString128(id)] >= pieces || d.stems[xxh3.HashString128(rowStem(id, row, c))]
}

// WithoutReplayed returns a batch's lines for its table, less those whose letters were replayed, and how many it left out.
// Such a row was refused before the restore and fits now. Its id is the stem of its letter.
func (d *Delivered) WithoutReplayed(lines []byte) (kept []byte, replayed int) {
	switch {
	case len(d.stems) == 0:
		return lines, 0
	case d.whole:
		return nil, bytes.Count(lines, []byte("\n"))
	}
	key := []byte(`"` + schema.RowID + `":"`)
	for line := range bytes.Lines(lines) {
		at := bytes.LastIndex(line, key) // The id is a line's last field.
		if at >= 0 && d.stems[xxh3.Hash128(bytes.TrimSuffix(line[at+len(key):], []byte("\"}\n")))] {
			replayed++
			continue
		}
		kept = append(kept, line...)
	}
	return kept, replayed
}

package deadletter

import "github.com/zeebo/xxh3"

// Delivered is those of a batch's letters that have reached Snowflake already, as they may have before a restore.
// It holds hashes, and its zero value is empty.
type Delivered struct {
	pieces map[xxh3.Uint128]int  // how many rows the dead-letter table has under each id
	stems  map[xxh3.Uint128]bool // of the letters that were replayed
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
	d.stems[xxh3.HashString128(StemOfRow(id))] = true
}

// has reports whether a letter of so many pieces is in its table whole, or has been replayed.
func (d *Delivered) has(id string, row int, c Context, pieces int) bool {
	return d.pieces[xxh3.HashString128(id)] >= pieces || d.stems[xxh3.HashString128(rowStem(id, row, c))]
}

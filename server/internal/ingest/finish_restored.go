package ingest

import (
	"context"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/deadletter"
	"github.com/sluice/sluice/internal/row/schema"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/server/internal/shard"
)

// If the log was restored from a backup, Snowflake may have the rows and letters of the batches that
// were deferred when the shard was opened. No offset token need show that: the rows may have been
// delivered through another channel than they will now be given, and the halt of the letters' channel
// may have been resolved while the batches waited.

// A deliveredBatch is what Snowflake has of one such batch.
type deliveredBatch struct {
	rows    shard.Delivered
	letters deadletter.Delivered
}

// findDelivered searches once for the letters of those batches. If the table takes rows, it searches for their rows too.
func (f *finisher) findDelivered(ctx context.Context, takesRows bool) error {
	if f.delivered != nil && (f.foundRows || !takesRows) || f.target.stream.placement.Shared() {
		return nil
	}
	ids, err := f.feed.InheritedDeferred(ctx)
	if err != nil {
		return err
	}
	logID, delivered := f.feed.Shard().LogID(), map[string]*deliveredBatch{}
	for _, id := range ids {
		delivered[idPrefix(logID, id)] = new(deliveredBatch)
	}
	search := func(name schema.Name, column string, note func(b *deliveredBatch, id string)) error {
		if len(ids) == 0 {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, table.SQLTimeout)
		defer cancel()
		from, to := idPrefix(logID, slices.Min(ids)), idPrefix(logID, slices.Max(ids)+1)
		err := f.target.stream.warehouse.ValuesBetween(ctx, name, column, from, to, func(id string) {
			if b := delivered[id[:strings.LastIndexByte(id, '-')+1]]; b != nil {
				note(b, id)
			}
		})
		if table.IsTransient(err) {
			return err
		}
		return nil // A table that is missing, has no such column or may not be read leaves it to the tokens.
	}
	// The letters come first, since a replay moves them to the table.
	err = search(f.feed.Shard().Meta().LetterTable, "ID", func(b *deliveredBatch, id string) { b.letters.NotePiece(id) })
	if err == nil && takesRows {
		err = search(f.target.name, schema.RowID, (*deliveredBatch).noteRow)
	}
	if err == nil {
		f.delivered, f.foundRows = delivered, takesRows
	}
	return err
}

func (b *deliveredBatch) noteRow(id string) {
	if deadletter.StemOfRow(id) != "" {
		b.letters.NoteReplayed(id)
		return
	}
	b.rows = shard.Delivered{Rows: b.rows.Rows + 1, LastID: max(b.rows.LastID, id)}
}

package ingest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/letter"
	"github.com/sluice/sluice/internal/rowplan"
	"github.com/sluice/sluice/internal/schema"
	"github.com/sluice/sluice/internal/warehouse"
)

func (st *stream) ensureLetterTable(ctx context.Context, name schema.Name) error {
	ctx, cancel := context.WithTimeout(ctx, sqlTimeout)
	defer cancel()
	db, want := st.gateway.warehouse, schema.LetterTable(name)
	have, err := db.Describe(ctx, name)
	if errors.Is(err, warehouse.ErrNotFound) {
		if err = db.CreateTable(ctx, want, nil); err == nil {
			have, err = db.Describe(ctx, name)
		}
	}
	if err != nil {
		return fmt.Errorf("dead-letter table %s cannot be made or described: %w", name, err)
	}
	return have.CheckLetters()
}

// writeLetter adds a refused row to the frame's letters.
func (w *finisher) writeLetter(r rowplan.Refusal) error {
	t := &w.task
	b := t.batch
	source := letter.Source{
		IDPrefix: w.prefix, Stream: t.shard.stream.name, Shard: t.shard.index, ReceivedAt: time.UnixMicro(int64(t.id)),
		Producer: b.Producer, Sequence: b.Sequence, Principal: b.Principal, Headers: b.Headers,
		KeepOriginal: t.layout.settings.DeadLetterOriginal,
	}
	return source.Write(r, &w.letterLines, func() error {
		if w.letterRows++; len(w.letterLines) >= chunkBytes {
			return w.flushLetters()
		}
		return nil
	})
}

// A storedLetter is a letter read back from the table.
type storedLetter struct {
	Letter
	shard   int
	context letter.Context
	// whole is false while some of its pieces have yet to reach the table.
	whole bool
	// failure is why the last replay refused it.
	failure *LetterError
}

// joinPieces makes letters of the table's rows, which are ordered by id and piece.
func joinPieces(pieces []LetterPiece) []*storedLetter {
	var letters []*storedLetter
	var parts [][]byte
	for _, p := range pieces {
		if len(letters) == 0 || letters[len(letters)-1].ID != p.ID {
			letters, parts = append(letters, &storedLetter{Letter: p.Letter, shard: p.Shard}), nil
			letters[len(letters)-1].Original = nil
		}
		l := letters[len(letters)-1]
		// A piece is there twice if an operator had doubtful letters sent again.
		if p.Piece != len(parts)+1 {
			continue
		}
		if p.Piece == 1 && json.Unmarshal([]byte(p.Context), &l.context) != nil {
			continue
		}
		if parts = append(parts, p.Original); len(parts) == p.Pieces {
			if l.whole = true; p.Original != nil {
				l.Original = bytes.Join(parts, nil)
			}
		}
	}
	return letters
}

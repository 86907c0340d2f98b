package ingest

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/rowplan"
	"github.com/sluice/sluice/internal/schema"
	"github.com/sluice/sluice/internal/warehouse"
)

// pieceBytes is the most of an original that one row of the dead-letter table holds.
const pieceBytes = 1 << 20

// letterContext is the CONTEXT column: what else a replay needs.
type letterContext struct {
	Spec      format.Spec       `json:"spec"`
	Part      int               `json:"part,omitempty"`
	Headers   map[string]string `json:"headers,omitempty"`
	Principal string            `json:"principal,omitempty"`
}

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

// A letterLine builds one row of the dead-letter table.
type letterLine []byte

func (l *letterLine) name(column string) {
	*l = append(append(append(*l, `,"`...), column...), `":`...)
}

// text leaves out an empty value, which is then NULL.
func (l *letterLine) text(column, value string) {
	if value != "" {
		l.name(column)
		*l = format.AppendString(*l, []byte(strings.ToValidUTF8(value, "\uFFFD")))
	}
}

func (l *letterLine) number(column string, value uint64) {
	l.name(column)
	*l = strconv.AppendUint(*l, value, 10)
}

// writeLetter adds a refused row to the frame's letters.
func (w *finisher) writeLetter(r rowplan.Refusal) error {
	t := &w.task
	b := t.batch
	id := w.prefix + strconv.Itoa(r.Row)
	if r.Part > 0 {
		id += "." + strconv.Itoa(r.Part)
	}
	// A transform that masks a header's value should not find it here either.
	about := letterContext{Spec: r.Spec.Masked(), Part: r.Part, Principal: b.Principal}
	var pieces [][]byte
	if t.layout.settings.DeadLetterOriginal {
		about.Spec, about.Headers, pieces = r.Spec, b.Headers, splitOriginal(r.Original)
	}
	context, err := json.Marshal(about)
	if err != nil {
		return err
	}
	readable := isText(r.Original)

	for i := range max(1, len(pieces)) {
		start := len(w.letterLines)
		line := letterLine(w.letterLines)
		line.text("ID", id)
		line[start] = '{'
		line.text("STREAM", t.shard.stream.name)
		line.text("RECEIVED_AT", time.UnixMicro(int64(t.id)).UTC().Format("2006-01-02T15:04:05.000000-07:00"))
		if b.Producer != "" {
			line.text("PRODUCER", b.Producer)
			line.number("SEQUENCE", b.Sequence)
		}
		line.number("SOURCE_ROW", uint64(r.Row))
		line.text("COLUMN_NAME", r.Column)
		line.text("CODE", r.Code)
		line.text("MESSAGE", r.Message)
		line.text("FORMAT", r.Spec.Kind.String())
		line.number("SHARD", uint64(t.shard.index))
		line.number("PIECE", uint64(i+1))
		line.number("PIECES", uint64(max(1, len(pieces))))
		if i == 0 {
			line.text("CONTEXT", string(context))
		}
		if pieces != nil {
			line.number("ORIGINAL_BYTES", uint64(len(r.Original)))
			line.original(pieces[i], readable)
		}
		w.letterLines = append(line, "}\n"...)
		if w.letterRows++; len(w.letterLines) >= chunkBytes {
			if err := w.flushLetters(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *letterLine) original(piece []byte, readable bool) {
	// Snowflake would load the two characters \N as NULL.
	if readable && string(piece) != `\N` {
		l.name("ORIGINAL")
		*l = format.AppendString(*l, piece)
		return
	}
	l.name("ORIGINAL_BINARY")
	*l = append(base64.StdEncoding.AppendEncode(append(*l, '"'), piece), '"')
}

// isText reports whether an original can be kept as text, unchanged.
func isText(original []byte) bool {
	return utf8.Valid(original) && !slices.ContainsFunc(original, func(c byte) bool { return c < ' ' && c != '\t' && c != '\n' && c != '\r' })
}

// splitOriginal returns at least one piece, and cuts no character in two.
func splitOriginal(original []byte) [][]byte {
	var pieces [][]byte
	for len(original) > pieceBytes {
		cut := pieceBytes
		for cut > pieceBytes-utf8.UTFMax && !utf8.RuneStart(original[cut]) {
			cut--
		}
		pieces, original = append(pieces, original[:cut]), original[cut:]
	}
	return append(pieces, original)
}

// A storedLetter is a letter read back from the table.
type storedLetter struct {
	Letter
	shard   int
	context letterContext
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

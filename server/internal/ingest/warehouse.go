package ingest

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/schema"
	"github.com/sluice/sluice/internal/snowsql"
	"github.com/sluice/sluice/internal/warehouse"
)

// A page of dead letters ends at whichever of these comes first.
const (
	pageLetters = 1000
	pageBytes   = 8 << 20
)

// Warehouse is all that a stream needs of Snowflake's SQL. It is an interface so
// that the simulation can run without a database. Its errors match those of
// package warehouse.
type Warehouse interface {
	Describe(ctx context.Context, table schema.Name) (schema.Table, error)
	CreateTable(ctx context.Context, table schema.Table, clusterBy []string) error
	AddColumns(ctx context.Context, table schema.Name, columns []schema.Column) error
	Widen(ctx context.Context, table schema.Name, to schema.Column) error
	CreatePipe(ctx context.Context, pipe, table schema.Name, clusterAtIngest bool) error
	// RowIDs yields each value of a text column that lies in [from, to].
	RowIDs(ctx context.Context, table schema.Name, column, from, to string, yield func(string)) error

	LetterGroups(ctx context.Context, q LetterQuery) ([]LetterGroup, error)
	// LetterPage returns the rows of the first few letters, by id and piece.
	LetterPage(ctx context.Context, q LetterQuery) ([]LetterPiece, error)
	DeleteLetters(ctx context.Context, q LetterQuery, ids []string) error
	RelabelLetters(ctx context.Context, q LetterQuery, ids []string, reason LetterError) error
}

// LetterQuery picks rows of a dead-letter table.
type LetterQuery struct {
	Table  schema.Name
	Stream string
	Filter LetterFilter
	// After leaves out the ids up to this one.
	After string
	// If Shards is above 1, only letters whose shard modulo Shards is Shard match.
	Shard, Shards int
}

// LetterPiece is one row of a dead-letter table. Original is this piece's part.
type LetterPiece struct {
	Letter
	Shard, Piece, Pieces int
	Context              string
}

// SQL returns the Warehouse of an account.
func SQL(db *warehouse.DB) Warehouse { return sqlWarehouse{db} }

type sqlWarehouse struct{ *warehouse.DB }

// each calls visit for the rows of a query.
func (w sqlWarehouse) each(ctx context.Context, visit func(*warehouse.Rows), query string, args ...any) error {
	rows, err := w.Query(ctx, query, args...)
	if err != nil {
		return err
	}
	for rows.Next() {
		visit(rows)
	}
	return errors.Join(rows.Err(), rows.Close())
}

func (w sqlWarehouse) RowIDs(ctx context.Context, table schema.Name, column, from, to string, yield func(string)) error {
	query := fmt.Sprintf("SELECT %[1]s AS ID FROM %[2]s WHERE %[1]s >= ? AND %[1]s <= ?", snowsql.QuoteIdent(column), table.SQL())
	return w.each(ctx, func(r *warehouse.Rows) { yield(r.Text("ID")) }, query, from, to)
}

// where returns the query's WHERE clause and its arguments.
func (q LetterQuery) where() (string, []any) {
	clause, args := " WHERE STREAM = ?", []any{q.Stream}
	for _, c := range [...]struct{ test, value string }{
		{"ID =", q.Filter.ID}, {"CODE =", q.Filter.Code}, {"UPPER(COLUMN_NAME) =", strings.ToUpper(q.Filter.Column)}, {"ID >", q.After},
	} {
		if c.value != "" {
			clause, args = clause+" AND "+c.test+" ?", append(args, c.value)
		}
	}
	if q.Shards > 1 {
		clause += fmt.Sprintf(" AND SHARD %% %d = %d", q.Shards, q.Shard)
	}
	return clause, args
}

func (q LetterQuery) whereIDs(ids []string) (string, []any) {
	clause, args := LetterQuery{Stream: q.Stream}.where()
	for _, id := range ids {
		args = append(args, id)
	}
	return clause + " AND ID IN (?" + strings.Repeat(", ?", len(ids)-1) + ")", args
}

// whole reads a whole number. NULL is zero.
func whole(r *warehouse.Rows, column string) uint64 {
	n, _ := strconv.ParseUint(r.Text(column), 10, 64)
	return n
}

func (w sqlWarehouse) LetterGroups(ctx context.Context, q LetterQuery) (groups []LetterGroup, err error) {
	where, args := q.where()
	err = w.each(ctx, func(r *warehouse.Rows) {
		groups = append(groups, LetterGroup{r.Text("CODE"), r.Text("COLUMN_NAME"), r.Text("SAMPLE_MESSAGE"), whole(r, "LETTERS")})
	}, "SELECT CODE, COLUMN_NAME, MIN(MESSAGE) AS SAMPLE_MESSAGE, COUNT(DISTINCT ID) AS LETTERS FROM "+q.Table.SQL()+where+
		fmt.Sprintf(" GROUP BY CODE, COLUMN_NAME ORDER BY LETTERS DESC, CODE, COLUMN_NAME LIMIT %d", pageLetters), args...)
	return groups, err
}

func (w sqlWarehouse) LetterPage(ctx context.Context, q LetterQuery) (pieces []LetterPiece, err error) {
	// Sizes first, since a thousand originals may not fit in memory.
	var last string
	var size uint64
	where, args := q.where()
	err = w.each(ctx, func(r *warehouse.Rows) {
		if size < pageBytes {
			last, size = r.Text("ID"), size+whole(r, "ORIGINAL_BYTES")+whole(r, "CONTEXT_LENGTH")
		}
	}, "SELECT ID, ORIGINAL_BYTES, LENGTH(CONTEXT) AS CONTEXT_LENGTH FROM "+q.Table.SQL()+where+
		fmt.Sprintf(" AND PIECE = 1 ORDER BY ID LIMIT %d", pageLetters), args...)
	if err != nil || last == "" {
		return nil, err
	}
	err = w.each(ctx, func(r *warehouse.Rows) { pieces = append(pieces, readPiece(r)) },
		"SELECT * FROM "+q.Table.SQL()+where+" AND ID <= ? ORDER BY ID, PIECE", append(args, last)...)
	return pieces, err
}

func readPiece(r *warehouse.Rows) LetterPiece {
	p := LetterPiece{
		Letter: Letter{
			ID: r.Text("ID"), Stream: r.Text("STREAM"), Producer: r.Text("PRODUCER"), Sequence: whole(r, "SEQUENCE"),
			Row: int(whole(r, "SOURCE_ROW")), Column: r.Text("COLUMN_NAME"), Code: r.Text("CODE"), Message: r.Text("MESSAGE"), Format: r.Text("FORMAT"),
		},
		Shard: int(whole(r, "SHARD")), Piece: int(whole(r, "PIECE")), Pieces: int(whole(r, "PIECES")), Context: r.Text("CONTEXT"),
	}
	if at, ok := r.Value("RECEIVED_AT").(time.Time); ok {
		p.ReceivedAt = at.UTC()
	}
	if text, ok := r.Value("ORIGINAL").(string); ok {
		p.Original = []byte(text)
	} else {
		p.Original, _ = r.Value("ORIGINAL_BINARY").([]byte)
	}
	return p
}

func (w sqlWarehouse) DeleteLetters(ctx context.Context, q LetterQuery, ids []string) error {
	where, args := q.whereIDs(ids)
	_, err := w.Exec(ctx, "DELETE FROM "+q.Table.SQL()+where, args...)
	return err
}

func (w sqlWarehouse) RelabelLetters(ctx context.Context, q LetterQuery, ids []string, reason LetterError) error {
	where, args := q.whereIDs(ids)
	_, err := w.Exec(ctx, "UPDATE "+q.Table.SQL()+" SET COLUMN_NAME = NULLIF(?, ''), CODE = ?, MESSAGE = ?"+where,
		append([]any{reason.Column, reason.Code, reason.Message}, args...)...)
	return err
}

package warehouse

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/schema"
	"github.com/sluice/sluice/internal/snowsql"
)

// ValuesBetween yields each value of a text column that lies in [from, to].
func (db *DB) ValuesBetween(ctx context.Context, table schema.Name, column, from, to string, yield func(string)) error {
	query := fmt.Sprintf("SELECT %[1]s AS ID FROM %[2]s WHERE %[1]s >= ? AND %[1]s <= ?", snowsql.QuoteIdent(column), table.SQL())
	rows, err := db.Query(ctx, query, from, to)
	if err != nil {
		return err
	}
	for rows.Next() {
		yield(rows.Text("ID"))
	}
	return errors.Join(rows.Err(), rows.Close())
}

// A MarkSearch asks for the ids in a table that end in the mark of a file, as format.FileOrigin describes it.
type MarkSearch struct {
	Table    schema.Name
	IDColumn string
	// Since leaves out the ids of batches that were taken earlier.
	Since time.Time
	// TimeColumn, if set, holds about when each row was taken. It lets Snowflake pass over the older part of the table.
	TimeColumn string
	// Files, if set, leaves out the ids of the files that have other digests.
	Files []string
	// Streams, if set, leaves out other streams' rows in a table of dead letters.
	Streams []string
	// NotLogs leaves out the ids that the logs with these ids have made.
	NotLogs []string
}

// An id begins with eight digits of its log and a dash, and then has its batch's microsecond in hex.
func (s MarkSearch) takenAt() string {
	return fmt.Sprintf("SUBSTR(%s, 10, 14)", snowsql.QuoteIdent(s.IDColumn))
}

func (s MarkSearch) file() string {
	return fmt.Sprintf("SUBSTR(SPLIT_PART(%s, %s, 2), 1, %d)", snowsql.QuoteIdent(s.IDColumn), snowsql.QuoteString(format.MarkStart), intake.FileDigestDigits)
}

func (s MarkSearch) fromWhere() string {
	text := fmt.Sprintf("FROM %s WHERE CONTAINS(%s, %s) AND %s >= '%014x'",
		s.Table.SQL(), snowsql.QuoteIdent(s.IDColumn), snowsql.QuoteString(format.MarkStart), s.takenAt(), s.Since.UnixMicro())
	if s.TimeColumn != "" {
		dayBefore := s.Since.UTC().AddDate(0, 0, -1) // in any time zone
		text += fmt.Sprintf(" AND %s >= '%s'", snowsql.QuoteIdent(s.TimeColumn), dayBefore.Format(time.DateOnly))
	}
	if len(s.Streams) > 0 {
		text += fmt.Sprintf(" AND STREAM IN (%s)", quoteList(s.Streams))
	}
	if len(s.NotLogs) > 0 {
		var tags []string
		for _, log := range s.NotLogs {
			tags = append(tags, fmt.Sprintf("%.8s", log))
		}
		text += fmt.Sprintf(" AND SUBSTR(%s, 1, 8) NOT IN (%s)", snowsql.QuoteIdent(s.IDColumn), quoteList(tags))
	}
	if len(s.Files) > 0 {
		text += fmt.Sprintf(" AND %s IN (%s)", s.file(), quoteList(s.Files))
	}
	return text
}

func quoteList(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = snowsql.QuoteString(text)
	}
	return strings.Join(quoted, ", ")
}

// MarkedIDs yields the ids that a search finds.
func (db *DB) MarkedIDs(ctx context.Context, s MarkSearch, yield func(string)) error {
	query := fmt.Sprintf("SELECT %s AS ID %s", snowsql.QuoteIdent(s.IDColumn), s.fromWhere())
	return db.each(ctx, query, func(r *Rows) { yield(r.Text("ID")) })
}

// MarkedFiles yields the digest of each file that a search finds, and the microseconds of its first and last batches.
func (db *DB) MarkedFiles(ctx context.Context, s MarkSearch, yield func(file string, first, last int64)) error {
	query := fmt.Sprintf("SELECT %s AS DIGEST, MIN(%[2]s) AS OLDEST, MAX(%[2]s) AS NEWEST %s GROUP BY 1", s.file(), s.takenAt(), s.fromWhere())
	return db.each(ctx, query, func(r *Rows) {
		first, firstErr := strconv.ParseInt(r.Text("OLDEST"), 16, 64)
		last, lastErr := strconv.ParseInt(r.Text("NEWEST"), 16, 64)
		if firstErr == nil && lastErr == nil { // Any other id is not a gateway's.
			yield(r.Text("DIGEST"), first, last)
		}
	})
}

// TablesBeside returns when each table in the schema of another was made.
func (db *DB) TablesBeside(ctx context.Context, beside schema.Name) (map[schema.Name]time.Time, error) {
	tables := map[schema.Name]time.Time{}
	statement := fmt.Sprintf("SHOW TABLES IN SCHEMA %s.%s", snowsql.QuoteIdent(beside.Database), snowsql.QuoteIdent(beside.Schema))
	err := db.each(ctx, statement, func(r *Rows) {
		beside.Object = r.Text("name")
		tables[beside], _ = r.Value("created_on").(time.Time)
	})
	return tables, err
}

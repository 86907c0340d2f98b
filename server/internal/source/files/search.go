package files

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/schema"
	"github.com/sluice/sluice/internal/snowflake/warehouse"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/server/internal/source"
)

// searchTimeout is long, since after the loss of a log the search covers every row that a file ever gave.
const searchTimeout = time.Hour

// A tableSearch says which marked ids are wanted from a stream's tables and its dead letters.
type tableSearch struct {
	since time.Time
	files []string // if set, only those with these digests
	// refill says that the files are about to be loaded again because a table was dropped. With routes, a table that
	// cannot be searched would then be sure to get its rows twice, so that is an error.
	refill bool
}

// An unansweredError is the Problem of a search that Snowflake has not answered.
type unansweredError struct{ *source.Problem }

func (e unansweredError) Unwrap() error { return e.Problem }

// search calls query for each table that can be searched, with its key in format.FileOrigin.Stored. It returns those
// tables, apart from that of the dead letters.
func (t streamTables) search(ctx context.Context, s tableSearch,
	query func(ctx context.Context, search warehouse.MarkSearch, copies string) error,
) (searched []schema.Name, err error) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	target, err := t.config.TargetOf(t.name, t.settings())
	if err != nil {
		return nil, err
	}
	searchIn := func(search warehouse.MarkSearch, copies string) error {
		search.Since, search.Files = s.since, s.files
		if err := t.fit(ctx, &search); err != nil {
			return err
		}
		err := query(ctx, search, copies)
		if errors.Is(err, warehouse.ErrNotFound) { // It has just been described, so it is not missing.
			return errors.New("the role may not read it, or its warehouse is missing")
		}
		return err
	}
	isNeeded := s.refill && t.isRouted()
	names, err := t.written(ctx, target.Table, s.since)
	if err = t.judge(target.Table, err, isNeeded); err != nil {
		return nil, err
	}
	for _, name := range names {
		copies := format.AllCopies
		if t.isRouted() {
			copies = name.String()
		}
		err := searchIn(warehouse.MarkSearch{Table: name, IDColumn: schema.RowID, TimeColumn: schema.IngestedAt}, copies)
		if err == nil {
			searched = append(searched, name)
		} else if err = t.judge(name, err, isNeeded); err != nil {
			return nil, err
		}
	}
	err = searchIn(warehouse.MarkSearch{Table: target.LetterTable, IDColumn: "ID", TimeColumn: "RECEIVED_AT", Streams: t.allNames()}, format.AllCopies)
	return searched, t.judge(target.LetterTable, err, false)
}

// judge returns a Problem for a failure that will pass, or that of a table which is needed. Any other only leaves that table out.
func (t streamTables) judge(name schema.Name, err error, isNeeded bool) error {
	switch {
	case err == nil || errors.Is(err, warehouse.ErrNotFound):
	case table.IsTransient(err):
		return unansweredError{source.Problemf("it goes on by itself once Snowflake answers", "it cannot ask %s which rows of its files are there: %v", name, err)}
	case isNeeded:
		return source.Problemf("give the gateway's role SELECT on it and a warehouse; or choose keep in place of resend, and fill the dropped table through a stream of its own",
			"table %s cannot show which rows of the files it has, and would get them twice: %v", name, err)
	default:
		t.logger.Warn("a table cannot show which rows of files it has, so after the loss or restore of the data folder some may be loaded twice",
			"table", name.String(), "cause", err)
		if t.onLeftOut != nil {
			t.onLeftOut()
		}
	}
	return nil
}

// written returns the tables that the stream may have given rows since a time. own is the one that its name leads to.
// After an error it returns those found so far.
func (t streamTables) written(ctx context.Context, own schema.Name, since time.Time) (names []schema.Name, err error) {
	known, namedByRows, logIsDown := t.known(ctx)
	for _, name := range known {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if !namedByRows {
		return names, nil
	}
	// The log may lack tables that rows have named, or its counts their rows, but their columns say which stream made them.
	status, _ := t.gateway.Stream(ctx, t.name)
	tables, err := t.warehouse.TablesBeside(ctx, own)
	for name, created := range tables {
		isInLog := slices.ContainsFunc(status.Tables, func(known intake.TableStatus) bool { return known.Table == name.String() })
		isOld := !logIsDown && created.Before(since.Add(-time.Hour)) // Snowflake has another clock.
		if isOld && !isInLog || slices.Contains(names, name) {
			continue
		}
		described, err := t.warehouse.Describe(ctx, name)
		if table.IsTransient(err) {
			return names, err
		}
		if slices.ContainsFunc(described.Columns, func(c schema.Column) bool { return c.MadeBy == t.name }) {
			names = append(names, name)
		}
	}
	return names, err
}

// fit suits a search to its table. It fails, without waking a warehouse, if that is missing or lacks the ids' column.
func (t streamTables) fit(ctx context.Context, search *warehouse.MarkSearch) error {
	ctx, cancel := context.WithTimeout(ctx, table.SQLTimeout)
	defer cancel()
	described, err := t.warehouse.Describe(ctx, search.Table)
	if err != nil {
		return err
	}
	if column, has := described.Column(search.IDColumn); !has || !format.HoldsMarks(column.Type.Length) {
		return fmt.Errorf("it has no column %s of at least %d characters", search.IDColumn, format.MarkedIDLength)
	}
	if column, has := described.Column(search.TimeColumn); !has || column.Type.Kind < schema.TimestampNTZ || column.Type.Kind > schema.TimestampTZ {
		search.TimeColumn = ""
	}
	return nil
}

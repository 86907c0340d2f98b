//go:build cgo

package duck

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"time"

	"github.com/sluice/sluice/internal/emulator/catalog"
	"github.com/sluice/sluice/internal/emulator/sqlvalue"
	"github.com/sluice/sluice/internal/emulator/translate"
	"github.com/sluice/sluice/internal/snowsql"
)

// tx is a DuckDB transaction together with the catalog that describes its tables.
//
// There are three sorts, arranged so that DuckDB never finds two in conflict.
// Reads wait for nothing. Writes run one at a time, under Engine.writer. Loads
// only append, so they run beside anything but a write that changes the layout
// of tables, which takes Engine.layout from them. Engine.publish makes a commit
// and its new catalog appear as one.
type tx struct {
	*Engine
	ctx  context.Context
	conn *sql.Conn
	cat  *catalog.Catalog
	// began is when the transaction did, and seen holds the table versions from before that.
	began time.Time
	seen  map[int64]int64
	// touched lists the tables whose rows it has changed.
	touched []int64
}

// reach says whether a write may change what loads depend on.
type reach bool

const (
	rowsOnly  reach = false
	anyLayout reach = true
)

func (e *Engine) read(ctx context.Context, work func(*tx) error) error {
	return e.transact(ctx, func(t *tx) error {
		if err := work(t); err != nil {
			return err
		}
		return t.commit()
	})
}

func (e *Engine) load(work func(*tx) error) error {
	e.layout.RLock()
	defer e.layout.RUnlock()
	return e.read(context.Background(), work)
}

func (e *Engine) write(ctx context.Context, r reach, work func(*tx) error) error {
	select {
	case e.writer <- struct{}{}:
		defer func() { <-e.writer }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if r == anyLayout {
		e.layout.Lock()
		defer e.layout.Unlock()
	}
	e.mu.Lock()
	seen := maps.Clone(e.versions)
	e.mu.Unlock()
	return e.transact(ctx, func(t *tx) error {
		before := t.cat
		t.cat, t.seen = before.Clone(), seen
		if err := work(t); err != nil {
			return err
		}
		if err := t.saveCatalog(before); err != nil {
			return err
		}
		e.publish.Lock()
		defer e.publish.Unlock()
		if err := t.commit(); err != nil {
			return err
		}
		e.catalog.Store(t.cat)
		e.syncUsers(t.cat)
		return nil
	})
}

// transact runs work, which commits, and otherwise rolls back.
func (e *Engine) transact(ctx context.Context, work func(*tx) error) error {
	conn, err := e.db.Conn(ctx)
	if err != nil {
		return err
	}
	t := &tx{Engine: e, ctx: ctx, conn: conn, began: e.now()}
	committed := false
	defer func() {
		if !committed {
			// This fails only where DuckDB has already ended the transaction.
			_, _ = conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK")
		}
		_ = conn.Close() // It returns to the pool.
	}()
	e.publish.RLock()
	t.cat = e.catalog.Load()
	err = t.run("BEGIN; SELECT 1 FROM header") // DuckDB takes its snapshot at the first read.
	e.publish.RUnlock()
	if err == nil {
		err = work(t)
	}
	committed = err == nil
	return err
}

// commit is never interrupted, so that its outcome is always known.
func (t *tx) commit() error {
	if _, err := t.conn.ExecContext(context.WithoutCancel(t.ctx), "COMMIT"); err != nil {
		return fromDuckDB(err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range t.touched {
		t.versions[id]++
	}
	return nil
}

func (t *tx) run(query string, args ...any) error {
	_, err := t.change(query, args...)
	return err
}

// change runs a statement and returns the number of rows that it changed.
func (t *tx) change(query string, args ...any) (int64, error) {
	result, err := t.conn.ExecContext(t.ctx, query, args...)
	if err != nil {
		return 0, fromDuckDB(err)
	}
	return result.RowsAffected()
}

// scan gives each row of a query to yield, which may keep it, in the form that
// translate.FromStorage and the appender take.
func (t *tx) scan(query string, args []any, yield func(row []any) error) error {
	rows, err := t.conn.QueryContext(t.ctx, query, args...)
	if err != nil {
		return fromDuckDB(err)
	}
	defer rows.Close()
	names, err := rows.Columns()
	targets := make([]any, len(names))
	for err == nil && rows.Next() {
		row := make([]any, len(names))
		for i := range row {
			targets[i] = &row[i]
		}
		if err = rows.Scan(targets...); err == nil {
			for i, v := range row {
				row[i] = coefficient(v)
			}
			err = yield(row)
		}
	}
	return errors.Join(err, fromDuckDB(rows.Err()))
}

// count returns the one number that a query gives.
func (t *tx) count(query string, args ...any) (n int64, err error) {
	err = t.conn.QueryRowContext(t.ctx, query, args...).Scan(&n)
	return n, fromDuckDB(err)
}

func (t *tx) newObject(kind snowsql.Kind, path catalog.Path, owner string) *catalog.Object {
	return &catalog.Object{ID: t.cat.NextID(), Kind: kind, Path: path, Owner: owner, Created: t.began, Properties: map[string]string{}}
}

// edit returns a copy of o that has taken its place in the catalog.
func (t *tx) edit(o *catalog.Object) *catalog.Object {
	o = o.Clone()
	t.cat.Put(o)
	return o
}

// compiler returns the context for SQL that runs outside any session.
func (t *tx) compiler(view catalog.View) translate.Context {
	return translate.Context{
		View: view, Zone: time.UTC, Now: t.began, Calls: &t.calls,
		Metadata: func(v catalog.View, database, name string, args map[string]sqlvalue.Typed) ([]sqlvalue.Column, [][]any, error) {
			r, err := t.metadata(v, database, name, args)
			if err != nil {
				return nil, nil, err
			}
			return r.Columns, r.Rows, nil
		},
	}
}

// saveCatalog stores what has changed since before, and discards whatever
// belonged to objects and pipes that are gone.
func (t *tx) saveCatalog(before *catalog.Catalog) error {
	t.renewPipes(before)
	removed, added := t.cat.Changes(before)
	if len(removed)+len(added) == 0 {
		return nil
	}
	live := map[int64]bool{0: true}
	for _, o := range added {
		live[o.ID], live[o.PipeID] = true, true
	}
	for _, o := range removed {
		if err := t.discard(o, !live[o.ID], !live[o.PipeID]); err != nil {
			return err
		}
	}
	for _, o := range added {
		if err := t.run("INSERT INTO objects VALUES (?, ?)", o.ID, encodeJSON(o)); err != nil {
			return err
		}
	}
	return t.run("UPDATE header SET last_id = ?", t.cat.LastID)
}

// renewPipes starts a new life for each pipe whose table has been dropped, replaced or renamed.
func (t *tx) renewPipes(before *catalog.Catalog) {
	for _, pipe := range t.cat.List(snowsql.KindPipe, catalog.Path{}) {
		old, now := before.Get(snowsql.KindTable, pipe.Target), t.cat.Get(snowsql.KindTable, pipe.Target)
		if old != nil && (now == nil || now.ID != old.ID) {
			t.edit(pipe).PipeID = t.cat.NextID()
		}
	}
}

func (t *tx) discard(o *catalog.Object, gone, pipeGone bool) error {
	err := t.run("DELETE FROM objects WHERE id = ?", o.ID)
	if err == nil && pipeGone {
		t.mu.Lock()
		delete(t.pipes, o.PipeID)
		t.mu.Unlock()
		err = t.run("DELETE FROM channels WHERE pipe_id = ?", o.PipeID)
	}
	if err == nil && gone && o.HasRows() {
		err = t.dropStorage(o)
	}
	return err
}

//go:build cgo

package duck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/emulator/catalog"
	"github.com/sluice/sluice/internal/emulator/sqlerr"
	"github.com/sluice/sluice/internal/emulator/store"
	"github.com/sluice/sluice/internal/emulator/translate"
	"github.com/sluice/sluice/internal/snowsql"
)

// pipeState is what is remembered of a pipe in use. Engine.mu guards it.
type pipeState struct {
	// role is the one that streamed last. Schema evolution goes by its privileges.
	role   string
	loader *loader
}

func pathOf(n store.Name) catalog.Path { return catalog.Path{n.Database, n.Schema, n.Object} }

func (s *statement) definePipe(o *catalog.Object, stmt *snowsql.Create) error {
	load, ok := stmt.Body.(*snowsql.Copy)
	if !ok {
		return sqlerr.Syntax.Compilef("a pipe's body must be COPY INTO")
	}
	if _, reserved := (store.Name{Object: o.Path[2]}).DefaultPipeTable(); reserved {
		return sqlerr.Syntax.Compilef("a name that ends in -STREAMING is kept for a table's default pipe")
	}
	table, err := s.compiler(s.cat.Inside(o)).Find(snowsql.KindTable, load.Table, "")
	if err != nil {
		return err
	}
	if table.Kind != snowsql.KindTable {
		return wrongKind(table, snowsql.KindTable)
	}
	if err := cmp.Or(s.View.Require("SELECT", table), s.View.Require("INSERT", table)); err != nil {
		return err
	}
	if pipeCount(s.cat, table, o.Path) >= store.MaxPipesPerTable {
		return sqlerr.BadProperty.Compilef("%v", store.ErrTooManyPipes)
	}
	o.Source, o.Target, o.PipeID = stmt.Source, table.Path, s.cat.NextID()
	_, err = s.compileLoader(o, table, s.began)
	return err
}

// pipeCount counts a table's pipes, leaving out one that is being replaced.
func pipeCount(cat *catalog.Catalog, table *catalog.Object, except catalog.Path) int {
	n := either(table.PipeID != 0, 1, 0)
	for _, pipe := range cat.List(snowsql.KindPipe, catalog.Path{}) {
		if pipe.Target == table.Path && pipe.Path != except {
			n++
		}
	}
	return n
}

// resolvePipe returns the object that holds a pipe's PipeID, and its table: for a
// default pipe, the table twice. Both are nil if either is missing.
func resolvePipe(cat *catalog.Catalog, name store.Name) (holder, table *catalog.Object) {
	if tableName, ok := name.DefaultPipeTable(); ok {
		holder = cat.Get(snowsql.KindTable, pathOf(tableName))
		table = holder
	} else if holder = cat.Get(snowsql.KindPipe, pathOf(name)); holder != nil {
		table = cat.Get(snowsql.KindTable, holder.Target)
	}
	if table == nil || table.Kind != snowsql.KindTable {
		return nil, nil
	}
	return holder, table
}

func notFound(name store.Name) error { return fmt.Errorf("pipe %s %w", name, store.ErrNotFound) }

// FindPipe implements store.Store.
func (e *Engine) FindPipe(name store.Name, role string, create bool) (store.Pipe, error) {
	cat := e.catalog.Load()
	holder, table := resolvePipe(cat, name)
	if holder == nil {
		return store.Pipe{}, notFound(name)
	}
	view := cat.As(role, "", "")
	_, err := view.Find(snowsql.KindTable, table.Path, "INSERT")
	if err == nil && holder != table {
		_, err = view.Find(snowsql.KindPipe, holder.Path, "OPERATE")
	}
	if err != nil || holder.PipeID == 0 && !create {
		return store.Pipe{}, notFound(name)
	}
	if holder.PipeID == 0 {
		if err := e.write(context.Background(), rowsOnly, func(t *tx) error { return t.createDefaultPipe(name) }); err != nil {
			return store.Pipe{}, err
		}
		return e.FindPipe(name, role, false)
	}
	e.withPipe(holder.PipeID, func(p *pipeState) { p.role = role })
	return store.Pipe{Name: name, ID: holder.PipeID}, nil
}

func (e *Engine) withPipe(id int64, use func(*pipeState)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.pipes[id] == nil {
		e.pipes[id] = new(pipeState)
	}
	use(e.pipes[id])
}

func (t *tx) createDefaultPipe(name store.Name) error {
	switch _, table := resolvePipe(t.cat, name); {
	case table == nil || table.PipeID != 0:
	case pipeCount(t.cat, table, catalog.Path{}) >= store.MaxPipesPerTable:
		return store.ErrTooManyPipes
	default:
		t.edit(table).PipeID = t.cat.NextID()
	}
	return nil
}

// pipe is resolvePipe for one life of a pipe.
func (t *tx) pipe(p store.Pipe) (holder, table *catalog.Object, err error) {
	if holder, table = resolvePipe(t.cat, p.Name); holder == nil || holder.PipeID != p.ID {
		return nil, nil, notFound(p.Name)
	}
	return holder, table, nil
}

func (e *Engine) onPipe(p store.Pipe, work func(*tx) error) error {
	return e.load(func(t *tx) error {
		if _, _, err := t.pipe(p); err != nil {
			return err
		}
		return work(t)
	})
}

// Channels implements store.Store.
func (e *Engine) Channels(p store.Pipe) (channels []store.Channel, err error) {
	err = e.onPipe(p, func(t *tx) error {
		channels, err = queryJSON[store.Channel](t, "SELECT body FROM channels WHERE pipe_id = ? ORDER BY name", p.ID)
		return err
	})
	return channels, err
}

// SaveChannel implements store.Store.
func (e *Engine) SaveChannel(p store.Pipe, c store.Channel) error {
	return e.onPipe(p, func(t *tx) error { return t.saveChannel(p, c) })
}

func (t *tx) saveChannel(p store.Pipe, c store.Channel) error {
	body := encodeJSON(c)
	n, err := t.change("UPDATE channels SET body = ? WHERE pipe_id = ? AND name = ?", body, p.ID, c.Name)
	if err != nil || n > 0 {
		return err
	}
	return t.run("INSERT INTO channels VALUES (?, ?, ?)", p.ID, c.Name, body)
}

// DropChannel implements store.Store.
func (e *Engine) DropChannel(p store.Pipe, name string) error {
	return e.onPipe(p, func(t *tx) error {
		return t.run("DELETE FROM channels WHERE pipe_id = ? AND name = ?", p.ID, name)
	})
}

// errMustEvolve ends a load that has to change its table, which only a write may do.
var errMustEvolve = errors.New("the table's schema must evolve")

// Commit implements store.Store.
func (e *Engine) Commit(p store.Pipe, c store.Channel, appends []store.Append, now time.Time) (store.Channel, error) {
	var next store.Channel
	commit := func(r reach) func(*tx) error {
		return func(t *tx) (err error) {
			l, err := t.evolvedLoader(p, appends, now, r)
			if err != nil {
				return err
			}
			if next, err = l.load(t, p, c, appends, now); err != nil {
				return err
			}
			return t.saveChannel(p, next)
		}
	}
	err := e.load(commit(rowsOnly))
	if errors.Is(err, errMustEvolve) {
		err = e.write(context.Background(), anyLayout, commit(anyLayout))
	}
	if err != nil {
		return c, err
	}
	return next, nil
}

// loaderFor returns the pipe's loader, compiled again only if the pipe or its table has changed.
func (t *tx) loaderFor(p store.Pipe, now time.Time) (l *loader, role string, err error) {
	holder, table, err := t.pipe(p)
	if err != nil {
		return nil, "", err
	}
	t.withPipe(p.ID, func(state *pipeState) { l, role = state.loader, state.role })
	if l != nil && l.holder == holder && l.table == table {
		return l, role, nil
	}
	if l, err = t.compileLoader(holder, table, now); err != nil {
		return nil, "", &store.Failure{Code: "ERR_PIPE_IN_INVALID_STATE", Message: sqlerr.From(err).Message}
	}
	t.withPipe(p.ID, func(state *pipeState) { state.loader = l })
	return l, role, nil
}

// copyOptions checks a pipe's COPY options and returns how it matches names, or "" if it does not.
func copyOptions(load *snowsql.Copy) (match string, err error) {
	allowed := map[string]string{
		"MATCH_BY_COLUMN_NAME": "CASE_SENSITIVE CASE_INSENSITIVE NONE", "CLUSTER_AT_INGEST_TIME": "TRUE FALSE", "ON_ERROR": "CONTINUE",
	}
	for _, p := range load.Properties {
		if value := strings.ToUpper(p.Value.Text); !strings.Contains(" "+allowed[p.Key]+" ", " "+value+" ") || value == "" {
			return "", sqlerr.BadProperty.Compilef("invalid option or value %s for a streaming pipe", p.Key)
		}
	}
	match = strings.TrimSuffix(strings.ToUpper(load.Properties.Text("MATCH_BY_COLUMN_NAME")), "NONE")
	if _, transforms := load.From.(*snowsql.QuerySource); match != "" && (transforms || len(load.Columns) > 0) {
		return "", sqlerr.BadProperty.Compilef("MATCH_BY_COLUMN_NAME cannot be combined with a SELECT or a column list")
	} else if !transforms {
		err = translate.CheckDataSource(load.From)
	}
	return match, err
}

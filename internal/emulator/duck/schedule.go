//go:build cgo

package duck

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/emulator/catalog"
	"github.com/sluice/sluice/internal/emulator/sqlapi"
	"github.com/sluice/sluice/internal/emulator/sqlerr"
	"github.com/sluice/sluice/internal/snowsql"
)

const (
	schedulerTick = time.Second
	// maxFailures in a row suspend a table.
	maxFailures = 5

	suspendedByUser   = "USER_SUSPENDED"
	suspendedByErrors = "SUSPENDED_DUE_TO_ERRORS"

	triggerScheduled = "SCHEDULED"
	triggerManual    = "MANUAL"
	triggerCreation  = "CREATION"
)

// upstreams returns the dynamic tables that o reads at any distance, each after those
// it reads, and o itself only if it is in a cycle. It passes over any for which stop holds.
func upstreams(cat *catalog.Catalog, o *catalog.Object, stop func(*catalog.Object) bool) []*catalog.Object {
	var order []*catalog.Object
	seen := map[*catalog.Object]bool{}
	var visit func(*catalog.Object)
	visit = func(o *catalog.Object) {
		for _, path := range o.Dynamic.Sources {
			if up := cat.Get(snowsql.KindTable, path); up != nil && up.Kind == snowsql.KindDynamicTable && !seen[up] && (stop == nil || !stop(up)) {
				seen[up] = true
				visit(up)
				order = append(order, up)
			}
		}
	}
	visit(o)
	return order
}

// refreshOrder returns the targets and all that refreshes with them, upstream first.
// A table whose scheduler is disabled refreshes alone.
func refreshOrder(cat *catalog.Catalog, targets ...*catalog.Object) []*catalog.Object {
	var order []*catalog.Object
	for _, target := range targets {
		for _, o := range append(either(unscheduled(target), nil, upstreams(cat, target, unscheduled)), target) {
			if !slices.Contains(order, o) {
				order = append(order, o)
			}
		}
	}
	return order
}

// suspension returns why o is not being scheduled, and since when. Suspending a table suspends those below it.
func suspension(cat *catalog.Catalog, o *catalog.Object) (reason string, since time.Time) {
	if o.Dynamic.Suspension == "" {
		for _, up := range upstreams(cat, o, unscheduled) {
			if up.Dynamic.Suspension != "" {
				return "UPSTREAM_" + up.Dynamic.Suspension, up.Dynamic.SuspendedOn
			}
		}
	}
	return o.Dynamic.Suspension, o.Dynamic.SuspendedOn
}

// due returns the tables that must refresh now to keep their lag. They start with
// a fifth of it in hand. A DOWNSTREAM table is never due: it refreshes with its consumers.
func due(cat *catalog.Catalog, now time.Time) []*catalog.Object {
	return slices.DeleteFunc(cat.List(snowsql.KindDynamicTable, catalog.Path{}), func(o *catalog.Object) bool {
		reason, _ := suspension(cat, o)
		return reason != "" || o.Dynamic.Lag == 0 || now.Sub(o.Dynamic.LastAttempt) < o.Dynamic.Lag/5*4
	})
}

func (e *Engine) schedule(ctx context.Context) {
	ticker := time.NewTicker(schedulerTick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if err := e.RefreshDue(ctx); err != nil && ctx.Err() == nil {
				e.opts.Logger.Error("dynamic tables were not refreshed", "error", err)
			}
		}
	}
}

// RefreshDue refreshes the dynamic tables that are due by Options.Now. The Engine
// calls it every second; a test that moves the clock calls it to avoid waiting.
// A refresh that fails is recorded in its table's history, and is not an error here.
func (e *Engine) RefreshDue(ctx context.Context) error {
	if len(due(e.catalog.Load(), e.now())) == 0 {
		return nil
	}
	_, err := e.refreshChain(ctx, triggerScheduled, func(t *tx) ([]*catalog.Object, error) { return due(t.cat, t.began), nil })
	return err
}

var errStartOver = errors.New("a refresh failed, which ended the transaction")

// refreshChain refreshes the chosen tables and their upstreams in one transaction,
// so on one snapshot. When one fails it starts again without that one.
func (e *Engine) refreshChain(ctx context.Context, trigger string, choose func(*tx) ([]*catalog.Object, error)) (records []refreshRecord, err error) {
	failed := map[int64]error{}
	attempt := func(t *tx) error {
		targets, err := choose(t)
		if records = nil; err != nil {
			return err
		}
		return forEach(refreshOrder(t.cat, targets...), func(o *catalog.Object) error {
			r, err := t.refreshUnlessFailed(o, trigger, failed)
			records = append(records, r)
			return err
		})
	}
	for err = errStartOver; errors.Is(err, errStartOver); {
		err = e.write(ctx, rowsOnly, attempt)
	}
	return records, err
}

func (t *tx) refreshUnlessFailed(o *catalog.Object, trigger string, failed map[int64]error) (refreshRecord, error) {
	if cause := failed[o.ID]; cause != nil {
		return t.recordFailure(o, trigger, stateFailed, cause)
	}
	for _, up := range upstreams(t.cat, o, unscheduled) {
		if cause := failed[up.ID]; cause != nil {
			e := sqlerr.From(cause)
			return t.recordFailure(o, trigger, stateUpstreamFailed, e.Errorf("Skipped, because the refresh of '%s' failed: %s", up.Path, e.Message))
		}
	}
	r, err := t.refresh(o, trigger)
	if err != nil && t.ctx.Err() == nil {
		failed[o.ID], err = err, errStartOver
	}
	return r, err
}

// refreshByHand is ALTER DYNAMIC TABLE ... REFRESH. A failure is both recorded and returned.
func (e *Engine) refreshByHand(ctx context.Context, session *sqlapi.Session, request sqlapi.Request, stmt *snowsql.Alter) (*sqlapi.Result, error) {
	records, err := e.refreshChain(ctx, triggerManual, func(t *tx) ([]*catalog.Object, error) {
		o, err := t.statement(session, request).existing(stmt.Kind, stmt.Name, stmt.IfExists, "OPERATE")
		return either(o == nil, nil, []*catalog.Object{o}), err
	})
	if err != nil || len(records) == 0 {
		return done(), err
	}
	last := records[len(records)-1]
	if last.Failure != nil {
		return nil, last.Failure
	}
	r := newReport("dt_name, statistics, refreshed_dt_count:number, data_timestamp:time")
	r.add(last.path.String(), either(last.Action == actionNoData, "No new data", encodeJSON(last.statistics())), len(records), last.DataTimestamp)
	return r.Result, nil
}

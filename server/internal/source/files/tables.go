package files

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/row/schema"
	"github.com/sluice/sluice/internal/snowflake/warehouse"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/internal/tool/filesend"
	"github.com/sluice/sluice/internal/wait"
)

// streamTables is the tables of one stream, under one configuration. This file watches them, and search.go reads them.
type streamTables struct {
	name      string
	config    *config.Config
	gateway   intake.Gateway
	warehouse Warehouse
	logger    *slog.Logger
	// formerNames has the stream's earlier names, whose marks and dead letters count as its own.
	formerNames []string
	// onLeftOut, if set, is called when a table exists and cannot be searched.
	onLeftOut func()
}

// A tableHistory says which tables a stream's files have gone into. It is part of stored tokens.
type tableHistory struct {
	// Tables has the filesend.TableState.ID of each table that stood at the last look, by its SQL name. That of a
	// stream without routes is under ownTable, so that naming another table counts as replacing it.
	Tables map[string]string `json:"tables,omitempty"`
	// Round is when a table was last found to be dropped or replaced. A file keeps the one that it began in.
	Round int64 `json:"round,omitempty"`
}

const ownTable = ""

func namesOf(tables map[string]string) (names []schema.Name) {
	for text := range tables {
		if name, err := schema.ParseName(text, "", ""); err == nil {
			names = append(names, name)
		}
	}
	return names
}

func (t streamTables) settings() config.Stream {
	stream, _, _ := t.config.Stream(t.name)
	return stream
}

func (t streamTables) allNames() []string { return append([]string{t.name}, t.formerNames...) }

func (t streamTables) isRouted() bool { return len(t.settings().Routes) > 0 }

// known returns the tables that the routes name. If rows may name others, it adds those to which the log has given rows.
func (t streamTables) known(ctx context.Context) (names []schema.Name, namedByRows, logIsDown bool) {
	for _, route := range t.settings().AllRoutes() {
		namedByRows = namedByRows || route.TableFrom != ""
		if name, err := t.config.TableOf(t.name, route.Settings); err == nil && route.HasTable() {
			names = append(names, name)
		}
	}
	if !namedByRows {
		return names, false, false
	}
	status, _ := t.gateway.Stream(ctx, t.name) // A stream that does not exist yet has none.
	for _, known := range status.Tables {
		if name, err := schema.ParseName(known.Table, "", ""); err == nil && known.Rows.Committed+known.Rows.Pending > 0 {
			names = append(names, name)
		}
	}
	return names, true, status.State == intake.StateFailed
}

// look returns the history after a look at which tables stand, and those of its tables that have gone. If rows name
// tables, more has any that the history and the log may lack.
func (t streamTables) look(ctx context.Context, was tableHistory, more []schema.Name) (is tableHistory, lost map[string]string, err error) {
	ctx, cancel := context.WithTimeout(ctx, table.SQLTimeout)
	defer cancel()
	names, namedByRows, _ := t.known(ctx)
	if namedByRows {
		names = slices.Concat(names, more, namesOf(was.Tables))
	}
	is, lost = tableHistory{Tables: map[string]string{}, Round: was.Round}, map[string]string{}
	bySchema := map[schema.Name]map[schema.Name]time.Time{}
	for _, name := range names {
		key, inSchema := ownTable, schema.Name{Database: name.Database, Schema: name.Schema}
		if t.isRouted() {
			key = name.SQL()
		}
		if _, listed := bySchema[inSchema]; t.isRouted() && !listed {
			bySchema[inSchema], err = t.warehouse.TablesBeside(ctx, name)
		}
		created := bySchema[inSchema][name]
		if err == nil && created.IsZero() && (key == ownTable || was.Tables[key] != "") { // Snowflake cuts a long list short.
			created, err = t.warehouse.Created(ctx, name)
		}
		if errors.Is(err, warehouse.ErrNotFound) { // Its schema is missing too.
			err = nil
		}
		if err != nil {
			return was, nil, err
		}
		id := filesend.TableState{Created: created}.ID()
		if id != "" {
			is.Tables[key] = id
		}
		if earlier := was.Tables[key]; earlier != "" && earlier != id {
			lost[key], is.Round = earlier, max(time.Now().UnixMicro(), was.Round+1)
		}
	}
	return is, lost, nil
}

// awaitCommits returns once Snowflake has every row and dead letter that the stream took before the call.
func (t streamTables) awaitCommits(ctx context.Context, pause time.Duration) error {
	began := time.Now()
	err := t.awaitStatus(ctx, pause, func(status intake.StreamStatus) bool {
		oldest := status.OldestPendingSeconds
		return oldest == 0 && status.Rows.Pending == 0 || oldest > 0 && oldest < time.Since(began).Seconds()-1
	})
	if err != nil {
		return err
	}
	lastLetter := map[int]uint64{} // by shard
	return t.awaitStatus(ctx, pause, func(status intake.StreamStatus) bool {
		committed := true
		for _, c := range status.Channels {
			if c.DeadLetters {
				lastLetter[c.Shard] = cmp.Or(lastLetter[c.Shard], c.Committed+c.Pending)
				committed = committed && (c.Pending == 0 || c.Committed >= lastLetter[c.Shard])
			}
		}
		return committed
	})
}

func (t streamTables) awaitStatus(ctx context.Context, pause time.Duration, done func(intake.StreamStatus) bool) error {
	for wait.Sleep(ctx, pause) {
		status, err := t.gateway.Stream(ctx, t.name)
		if err != nil || status.State != intake.StateFailed && done(status) {
			return err
		}
	}
	return ctx.Err()
}

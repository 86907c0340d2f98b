package source

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/row/schema"
	"github.com/sluice/sluice/internal/snowflake/warehouse"
	"github.com/sluice/sluice/internal/table"
)

// A position is in its stream's log. So after a stream is renamed, only the log of its former name shows what its
// tables already have. Nothing records a rename, and a source looks for that log among the streams that share a table.

// A Neighbor is another stream that may have given rows to one of a stream's tables.
type Neighbor struct {
	intake.StreamStatus
	// ByRows says that the two are not known to share a table, but the stream's table_from may lead to one of the Neighbor's.
	ByRows bool

	of string
	// reachable has the Neighbor's tables in the schemas of that table_from.
	reachable []schema.Name
}

// A Describer reads a table's columns. It is a *warehouse.DB.
type Describer interface {
	Describe(context.Context, schema.Name) (schema.Table, error)
}

// StreamStatuses lists the gateway's streams. It fails if it cannot learn the tables of one that has left the
// configuration, which only its status has. The error may reach any sender, so it names no stream.
func StreamStatuses(ctx context.Context, gateway intake.Gateway, cfg *config.Config) ([]intake.StreamStatus, error) {
	statuses := gateway.Streams(ctx)
	for _, s := range statuses {
		isSilent := slices.ContainsFunc(s.Troubles, func(t intake.Trouble) bool { return t.Code == intake.TroubleNodeSilent })
		if _, _, served := cfg.Stream(s.Name); isSilent && !served {
			return nil, errors.New("a stream that has left the configuration may have loaded the same tables, and a node that runs it does not answer")
		}
	}
	return statuses, ctx.Err()
}

// Neighbors picks a stream's neighbors from the StreamStatuses.
func Neighbors(cfg *config.Config, stream string, statuses []intake.StreamStatus) (neighbors []Neighbor, err error) {
	settings, _, _ := cfg.Stream(stream)
	specs, err := table.RouteSpecs(cfg, stream, settings)
	if err != nil {
		return nil, err
	}
	var own, beside []schema.Name
	for _, spec := range specs {
		if spec.OwnOnly {
			beside = append(beside, spec.Target.Table)
		} else {
			own = append(own, spec.Target.Table)
		}
	}
	// A status also lists a table that refused every row that named it. That does not count, or any sender could make
	// two streams neighbors.
	if i := slices.IndexFunc(statuses, func(s intake.StreamStatus) bool { return s.Name == stream }); i >= 0 && len(beside) > 0 {
		own = append(own, tablesOf(statuses[i], func(r intake.Rows) bool { return r.Committed > 0 })...)
	}
	for _, s := range statuses {
		tables := tablesOf(s, func(r intake.Rows) bool { return r.Received == 0 || r.Committed+r.Pending > 0 })
		isShared := slices.ContainsFunc(tables, func(name schema.Name) bool { return slices.Contains(own, name) })
		if s.Name == stream || !isShared && len(beside) == 0 {
			continue
		}
		reachable := slices.DeleteFunc(tables, func(name schema.Name) bool {
			return !slices.ContainsFunc(beside, func(b schema.Name) bool { return b.Database == name.Database && b.Schema == name.Schema })
		})
		neighbors = append(neighbors, Neighbor{StreamStatus: s, ByRows: !isShared, of: stream, reachable: reachable})
	}
	return neighbors, nil
}

// tablesOf returns the table of a stream without routes, and each other table in its status whose rows pass count.
func tablesOf(s intake.StreamStatus, count func(intake.Rows) bool) (names []schema.Name) {
	for _, t := range append([]intake.TableStatus{{Table: s.Table}}, s.Tables...) {
		name, err := schema.ParseName(t.Table, "", "")
		if err == nil && !slices.Contains(names, name) && (t.Table == s.Table || count(t.Rows)) {
			names = append(names, name)
		}
	}
	return names
}

// SharesTable reports whether the stream can write to one of the Neighbor's tables. With ByRows it asks Snowflake,
// since a table_from reaches just the tables that its stream has made, and the log may not know them all.
func (n Neighbor) SharesTable(ctx context.Context, db Describer) (bool, error) {
	if !n.ByRows {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, table.SQLTimeout)
	defer cancel()
	for _, name := range n.reachable {
		described, err := db.Describe(ctx, name)
		if err != nil && !errors.Is(err, warehouse.ErrNotFound) {
			return false, fmt.Errorf("ask whether it shares table %s with stream %s: %w", name, n.Name, err)
		}
		if slices.ContainsFunc(described.Columns, func(c schema.Column) bool { return c.MadeBy == n.of }) {
			return true, nil
		}
	}
	return false, nil
}

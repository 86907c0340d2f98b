//go:build cgo

package duck

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/sluice/sluice/internal/emulator/catalog"
	"github.com/sluice/sluice/internal/emulator/sqlerr"
	"github.com/sluice/sluice/internal/emulator/translate"
	"github.com/sluice/sluice/internal/snowsql"
)

const (
	historyKept = 7 * 24 * time.Hour

	stateSucceeded      = "SUCCEEDED"
	stateFailed         = "FAILED"
	stateUpstreamFailed = "UPSTREAM_FAILED"

	actionNoData       = "NO_DATA"
	actionReinitialize = "REINITIALIZE"
)

// refreshRecord is one row of a table's refresh history. It is stored as JSON.
type refreshRecord struct {
	path          catalog.Path
	QueryID       string        `json:"query_id"`
	State         string        `json:"state"`
	Failure       *sqlerr.Error `json:"failure,omitempty"`
	Trigger       string        `json:"trigger"`
	Action        string        `json:"action,omitempty"`
	ReinitReason  string        `json:"reinit_reason,omitempty"`
	Lag           time.Duration `json:"lag"`
	DataTimestamp time.Time     `json:"data_timestamp"`
	Start         time.Time     `json:"start"`
	End           time.Time     `json:"end"`
	Inserted      int64         `json:"inserted"`
	Deleted       int64         `json:"deleted"`
}

func (r refreshRecord) statistics() object {
	return object{"numInsertedRows": r.Inserted, "numDeletedRows": r.Deleted, "numCopiedRows": 0}
}

func (t *tx) newRecord(o *catalog.Object, trigger, state string) refreshRecord {
	return refreshRecord{
		path: o.Path, QueryID: uuid.NewString(), State: state, Trigger: trigger, Lag: o.Dynamic.Lag, DataTimestamp: t.began, Start: t.now(),
	}
}

// record adds to the history of o, which the caller is editing.
func (t *tx) record(o *catalog.Object, r refreshRecord) error {
	o.Dynamic.LastAttempt, r.End = t.began, t.now()
	if err := t.run("DELETE FROM refreshes WHERE table_id = ? AND data_timestamp < ?", o.ID, t.began.Add(-historyKept).UnixMicro()); err != nil {
		return err
	}
	return t.run("INSERT INTO refreshes VALUES (?, ?, ?)", o.ID, t.began.UnixMicro(), encodeJSON(r))
}

// history returns a table's refreshes, the latest first.
func (t *tx) history(o *catalog.Object) ([]refreshRecord, error) {
	records, err := queryJSON[refreshRecord](t, "SELECT body FROM refreshes WHERE table_id = ? AND data_timestamp >= ? ORDER BY data_timestamp DESC, rowid DESC",
		o.ID, t.began.Add(-historyKept).UnixMicro())
	for i := range records {
		records[i].path = o.Path
	}
	return records, err
}

func (t *tx) recordFailure(o *catalog.Object, trigger, state string, cause error) (refreshRecord, error) {
	r := t.newRecord(o, trigger, state)
	r.Failure, o = sqlerr.From(cause), t.edit(o)
	if state == stateFailed && trigger == triggerScheduled {
		t.opts.Logger.Warn("dynamic table refresh failed", "table", o.Path.String(), "error", cause)
		if o.Dynamic.Failures++; o.Dynamic.Failures >= maxFailures {
			o.Dynamic.Suspension, o.Dynamic.SuspendedOn = suspendedByErrors, t.began
		}
	}
	return r, t.record(o, r)
}

// refresh brings one table up to date with its sources as they are. Whatever its
// mode, it is computed in full; the mode decides what is refused and what is reported.
func (t *tx) refresh(old *catalog.Object, trigger string) (refreshRecord, error) {
	r, o := t.newRecord(old, trigger, stateSucceeded), t.edit(old)
	stmt, plan, err := t.recompile(o)
	if err != nil {
		return r, err
	}
	d := &o.Dynamic
	built, inputs := t.fingerprints(o, stmt, plan)
	switch r.Action = either(d.Mode == modeFull, modeFull, modeIncremental); {
	case built == d.Built && inputs == d.Inputs && !plan.Varies:
		r.Action = actionNoData
	case built != d.Built && d.Built != "" && d.Mode != modeFull:
		r.Action, r.ReinitReason = actionReinitialize, "The query, or an object that it reads, was replaced."
	}
	if r.Action != actionNoData {
		if err := t.recompute(old, o, stmt, &r); err != nil {
			return r, err
		}
		if r.Inserted+r.Deleted > 0 {
			d.Version++
		}
	}
	d.Built, d.Inputs, d.DataTimestamp, d.Failures = built, inputs, t.began, 0
	return r, t.record(o, r)
}

// recompile checks that o's definition still holds, and updates its columns, which follow a SELECT *.
func (t *tx) recompile(o *catalog.Object) (*snowsql.Create, *translate.Plan, error) {
	stmt, err := translate.Definition(o)
	if err != nil {
		return nil, nil, err
	}
	plan, columns, err := t.compileDynamic(o, stmt)
	if err != nil {
		return nil, nil, err
	}
	o.Columns = columns
	if _, _, err := resolveMode(o.Dynamic.Mode, stmt, plan); err != nil {
		return nil, nil, err
	}
	return stmt, plan, t.checkWarehouse(o)
}

// fingerprints identifies the definitions that o is built from, and the state of their rows.
func (t *tx) fingerprints(o *catalog.Object, stmt *snowsql.Create, plan *translate.Plan) (built, inputs string) {
	built, inputs = snowsql.Format(stmt.Query), fmt.Sprint(o.Columns)
	for _, source := range slices.Concat(plan.Sources, plan.Views) {
		built += fmt.Sprint(" ", source.ID)
		inputs += fmt.Sprint(" ", t.seen[source.ID], source.Dynamic.Version, source.Columns)
	}
	return built, inputs
}

// recompute replaces o's rows, and counts in r how they differ from old's.
func (t *tx) recompute(old, o *catalog.Object, stmt *snowsql.Create, r *refreshRecord) error {
	table, sameColumns := translate.TableName(o), slices.Equal(old.Columns, o.Columns)
	query, err := t.contentsQuery(o, stmt, sameColumns && !old.Dynamic.DataTimestamp.IsZero())
	if err != nil {
		return err
	}
	if err := t.run("CREATE TEMP TABLE staging AS " + query); err != nil {
		return err
	}
	added, removed := "staging", table
	if sameColumns && r.Action == modeIncremental {
		added, removed = "(FROM staging EXCEPT ALL FROM "+table+")", "(FROM "+table+" EXCEPT ALL FROM staging)"
	}
	if r.Inserted, err = t.count("SELECT count(*) FROM " + added); err != nil {
		return err
	}
	if r.Deleted, err = t.count("SELECT count(*) FROM " + removed); err != nil {
		return err
	}
	if r.Inserted+r.Deleted == 0 && sameColumns {
		return t.run("DROP TABLE staging")
	}
	if err := t.createStorage(o); err != nil {
		return err
	}
	return t.run("INSERT INTO " + table + " FROM staging; DROP TABLE staging")
}

// contentsQuery gives o's new rows: its query's result, except that a frozen region keeps the rows it has.
func (t *tx) contentsQuery(o *catalog.Object, stmt *snowsql.Create, hasRows bool) (string, error) {
	compiler := t.compiler(t.cat.Inside(o))
	plan, err := compiler.Fill(o, stmt.Query)
	if err != nil {
		return "", err
	}
	if stmt.FrozenWhere == nil || !hasRows {
		return plan.SQL, nil
	}
	frozen, err := compiler.Filter(o, stmt.FrozenWhere)
	if err != nil {
		return "", err
	}
	names := make([]string, len(o.Columns))
	for i, c := range o.Columns {
		names[i] = translate.ColumnName(c)
	}
	// Inside the parentheses, the table's name means the new result.
	return fmt.Sprintf("(%s) UNION ALL (WITH %s (%s) AS (%s) FROM %[2]s EXCEPT ALL %[1]s)",
		frozen.SQL, translate.TableName(o), strings.Join(names, ", "), plan.SQL), nil
}

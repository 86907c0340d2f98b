//go:build cgo

package duck

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/emulator/catalog"
	"github.com/sluice/sluice/internal/emulator/sqlerr"
	"github.com/sluice/sluice/internal/emulator/sqlvalue"
	"github.com/sluice/sluice/internal/emulator/translate"
	"github.com/sluice/sluice/internal/snowsql"
)

const (
	defaultResultLimit = 100
	maxResultLimit     = 10000

	dynamicNames = "NAME, SCHEMA_NAME, DATABASE_NAME, QUALIFIED_NAME, "
)

// metadata serves INFORMATION_SCHEMA: its views when args is nil, and otherwise its table functions.
func (t *tx) metadata(v catalog.View, database, name string, args map[string]sqlvalue.Typed) (report, error) {
	isFunction := name == "DYNAMIC_TABLES" || name == "DYNAMIC_TABLE_REFRESH_HISTORY"
	switch {
	case args == nil && name == "TABLES":
		return t.tablesView(v.Visible("", catalog.Path{database}))
	case args == nil && name == "COLUMNS":
		return columnsView(v.Visible("", catalog.Path{database})), nil
	case args == nil && strings.HasPrefix(name, "DYNAMIC_TABLE"):
		return report{}, sqlerr.NotFound.Compilef("Object '%s.INFORMATION_SCHEMA.%s' does not exist or not authorized. "+
			"DYNAMIC_TABLES and DYNAMIC_TABLE_REFRESH_HISTORY are functions: call them inside TABLE(...).", database, name)
	case args == nil || !isFunction:
		return report{}, sqlerr.NotEmulated("INFORMATION_SCHEMA.%s", name)
	}
	f, err := readFilter(args, name != "DYNAMIC_TABLES")
	if err != nil {
		return report{}, err
	}
	tables := slices.DeleteFunc(v.Visible(snowsql.KindDynamicTable, catalog.Path{}), func(o *catalog.Object) bool {
		return !v.Can("MONITOR", o) || !f.covers(o)
	})
	r, err := either(name == "DYNAMIC_TABLES", t.dynamicTables, t.refreshHistory)(tables, f)
	r.Rows = r.Rows[:min(f.limit, len(r.Rows))]
	return r, err
}

func (t *tx) tablesView(objects []*catalog.Object) (report, error) {
	r := newReport("TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, TABLE_OWNER, TABLE_TYPE, IS_DYNAMIC, CLUSTERING_KEY, ROW_COUNT:number, CREATED:time, COMMENT")
	return r, forEach(objects, func(o *catalog.Object) (err error) {
		var rows any
		if o.HasRows() {
			rows, err = t.rowCount(o)
		}
		if len(o.Columns) > 0 {
			r.add(o.Path[0], o.Path[1], o.Path[2], o.Owner, either(o.HasRows(), "BASE TABLE", "VIEW"),
				either(o.Kind == snowsql.KindDynamicTable, "YES", "NO"), orNull(o.ClusterBy), rows, o.Created, orNull(o.Properties["COMMENT"]))
		}
		return err
	})
}

func columnsView(objects []*catalog.Object) report {
	r := newReport("TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, ORDINAL_POSITION:number, COLUMN_DEFAULT, IS_NULLABLE, DATA_TYPE, " +
		"CHARACTER_MAXIMUM_LENGTH:number, NUMERIC_PRECISION:number, NUMERIC_SCALE:number, COMMENT")
	for _, o := range objects {
		for i, c := range o.Columns {
			r.add(o.Path[0], o.Path[1], o.Path[2], c.Name, i+1, orNull(c.Default), either(c.NotNull, "NO", "YES"),
				either(c.Type.Kind == sqlvalue.Text, "TEXT", string(c.Type.Kind)), orNull(c.Type.Length), orNull(c.Type.Precision),
				either[any](c.Type.Kind == sqlvalue.Number, c.Type.Scale, nil), orNull(c.Comment))
		}
	}
	return r
}

// filter holds the arguments of the dynamic table functions.
type filter struct {
	name       []string
	prefix     string
	errorsOnly bool
	from, to   time.Time
	limit      int
}

func readFilter(args map[string]sqlvalue.Typed, isHistory bool) (filter, error) {
	f := filter{limit: defaultResultLimit}
	for key, arg := range args {
		kind, known := map[string]sqlvalue.Kind{
			"NAME": sqlvalue.Text, "RESULT_LIMIT": sqlvalue.Number, "NAME_PREFIX": sqlvalue.Text,
			"ERROR_ONLY": sqlvalue.Boolean, "DATA_TIMESTAMP_START": sqlvalue.LTZ, "DATA_TIMESTAMP_END": sqlvalue.LTZ,
		}[key]
		if !known || !isHistory && key != "NAME" && key != "RESULT_LIMIT" || !sqlvalue.Castable(arg.Type.Kind, kind) {
			return f, sqlerr.ArgumentCount.Compilef("invalid argument [%s] for this function", key)
		}
		v, err := sqlvalue.Cast(arg.Value, arg.Type.Kind, kind.Type(), time.UTC)
		if err != nil || v != nil && !f.set(key, v) {
			return f, badValue(key, sqlvalue.ToText(arg.Value, arg.Type.Kind))
		}
	}
	return f, nil
}

func (f *filter) set(key string, v any) (ok bool) {
	switch key {
	case "NAME":
		name, err := snowsql.ParseName(v.(string))
		if err != nil || len(name.Parts) > len(catalog.Path{}) {
			return false
		}
		f.name = name.Parts
	case "RESULT_LIMIT":
		n := v.(sqlvalue.Decimal).Float()
		f.limit = int(n)
		return n >= 1 && n <= maxResultLimit
	case "NAME_PREFIX":
		f.prefix = strings.ToUpper(v.(string))
	case "ERROR_ONLY":
		f.errorsOnly = v.(bool)
	case "DATA_TIMESTAMP_START":
		f.from = v.(time.Time)
	default:
		f.to = v.(time.Time)
	}
	return true
}

func (f filter) covers(o *catalog.Object) bool {
	return slices.Equal(o.Path[len(o.Path)-len(f.name):], f.name) && strings.HasPrefix(strings.ToUpper(o.Path.String()), f.prefix)
}

func (f filter) admits(r refreshRecord) bool {
	return (!f.errorsOnly || r.Failure != nil) && !r.DataTimestamp.Before(f.from) && (f.to.IsZero() || !r.DataTimestamp.After(f.to))
}

func seconds(d time.Duration) int64 { return int64(d / time.Second) }

func (r refreshRecord) outcome() (code, message any) {
	if r.Failure == nil {
		return either[any](r.State == "", nil, "SUCCESS"), nil
	}
	return fmt.Sprintf("%06d", r.Failure.Number), r.Failure.Message
}

func (t *tx) refreshHistory(tables []*catalog.Object, f filter) (report, error) {
	out := newReport(dynamicNames + "STATE, STATE_CODE, STATE_MESSAGE, QUERY_ID, DATA_TIMESTAMP:time, REFRESH_START_TIME:time, REFRESH_END_TIME:time, " +
		"COMPLETION_TARGET:time, STATISTICS:object, REFRESH_ACTION, REINIT_REASON, REFRESH_TRIGGER, TARGET_LAG_SEC:number")
	var records []refreshRecord
	err := forEach(tables, func(o *catalog.Object) error {
		history, err := t.history(o)
		records = append(records, history...)
		return err
	})
	slices.SortStableFunc(records, func(a, b refreshRecord) int { return b.DataTimestamp.Compare(a.DataTimestamp) })
	for _, r := range records {
		if code, message := r.outcome(); f.admits(r) && len(out.Rows) < f.limit {
			out.add(r.path[2], r.path[1], r.path[0], r.path.String(), r.State, code, message, r.QueryID, r.DataTimestamp, r.Start, r.End,
				either[any](r.Lag == 0, nil, r.DataTimestamp.Add(r.Lag/5)), r.statistics(), orNull(r.Action), orNull(r.ReinitReason), r.Trigger, orNull(seconds(r.Lag)))
		}
	}
	return out, err
}

func (t *tx) dynamicTables(tables []*catalog.Object, _ filter) (report, error) {
	out := newReport(dynamicNames + "TARGET_LAG_SEC:number, TARGET_LAG_TYPE, SCHEDULING_STATE:object, LATEST_DATA_TIMESTAMP:time, " +
		"LAST_COMPLETED_REFRESH_STATE, LAST_COMPLETED_REFRESH_STATE_CODE, LAST_COMPLETED_REFRESH_STATE_MESSAGE, EXECUTING_REFRESH_QUERY_ID, " +
		"MEAN_LAG_SEC:number, MAXIMUM_LAG_SEC:number, TIME_ABOVE_TARGET_LAG_SEC:number, TIME_WITHIN_TARGET_LAG_RATIO:ratio")
	return out, forEach(tables, func(o *catalog.Object) error {
		history, err := t.history(o)
		var last refreshRecord
		if len(history) > 0 {
			last = history[0]
		}
		state := object{"state": "RUNNING"}
		if reason, since := suspension(t.cat, o); reason != "" {
			state = object{"state": "SUSPENDED", "reason_code": reason, "suspended_on": since}
		}
		code, message := last.outcome()
		out.add(append([]any{
			o.Path[2], o.Path[1], o.Path[0], o.Path.String(), orNull(seconds(o.Dynamic.Lag)),
			either[any](unscheduled(o), nil, either(o.Dynamic.Lag == 0, downstream, "USER_DEFINED")),
			state, o.Dynamic.DataTimestamp, orNull(last.State), code, message, nil,
		}, lagFigures(history, o.Dynamic.Lag, t.began)...)...)
		return err
	})
}

// lagFigures returns the mean and maximum lag, the time above target and the share
// within it. Lag climbs steadily from the end of each good refresh to the end of the next.
func lagFigures(history []refreshRecord, target time.Duration, now time.Time) []any {
	var span, above, highest time.Duration
	var area float64
	for _, r := range history {
		if r.Failure == nil {
			low, high := r.End.Sub(r.DataTimestamp), now.Sub(r.DataTimestamp)
			span, highest, above = span+high-low, max(highest, high), above+max(high-max(low, target), 0)
			area += (high - low).Seconds() * (high + low).Seconds() / 2
			now = r.End
		}
	}
	if span <= 0 {
		return nil
	}
	figures := []any{int64(area / span.Seconds()), seconds(highest)}
	if target == 0 {
		return figures
	}
	return append(figures, seconds(above), sqlvalue.Int(int64(span-above)).Quo(sqlvalue.Int(int64(span)), 3, sqlvalue.HalfAway))
}

// dynamicDetails returns the columns of SHOW DYNAMIC TABLES that follow the name.
func (s *statement) dynamicDetails(o *catalog.Object) ([]any, error) {
	create, err := translate.Definition(o)
	if err != nil {
		return nil, err
	}
	var frozen any
	if create.FrozenWhere != nil {
		frozen = snowsql.Format(create.FrozenWhere)
	}
	rows, err := s.rowCount(o)
	reason, since := suspension(s.cat, o)
	p, d := o.Properties, o.Dynamic
	return []any{
		o.ClusterBy, rows, nil, o.Owner, orNull(p["TARGET_LAG"]), cmp.Or(p["SCHEDULER"], "ENABLE"), d.Mode, orNull(d.ModeReason), p["WAREHOUSE"], p["COMMENT"],
		o.Source, either(reason == "", "RUNNING", "SUSPENDED"), since, d.DataTimestamp, frozen,
	}, err
}

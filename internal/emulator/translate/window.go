package translate

import (
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	"github.com/sluice/sluice/internal/emulator/sqlfunc"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
	"github.com/sluice/sluice/internal/snowsql"
)

func windowNamed(name string) (aggregator, bool) {
	ranking := func(t val.Type) func(*aggregation) expr {
		return func(a *aggregation) expr {
			return typed(a.of(strings.ToLower(name), each(a.args, a.bigint)...), t)
		}
	}
	switch name {
	case "ROW_NUMBER", "RANK", "DENSE_RANK":
		return aggregator{0, 0, ranking(countType), true}, true
	case "PERCENT_RANK", "CUME_DIST":
		return aggregator{0, 0, ranking(val.Float.Type()), true}, true
	case "NTILE":
		return aggregator{1, 1, ranking(countType), true}, true
	case "LAG", "LEAD":
		return aggregator{1, 3, navigate, true}, true
	case "FIRST_VALUE", "LAST_VALUE":
		return aggregator{1, 1, navigate, true}, true
	case "NTH_VALUE":
		return aggregator{2, 2, navigate, true}, true
	}
	return aggregator{}, false
}

func (t *translator) bigint(x expr) string {
	return "CAST(" + t.argument(x, sqlfunc.Integer).sql + " AS BIGINT)"
}

// navigate compiles a function that takes its value from another row.
func navigate(a *aggregation) expr {
	if len(a.args) == 3 {
		both := a.unify([]expr{a.args[0], a.args[2]})
		a.args[0], a.args[2] = both[0], both[1]
	}
	args := sqlOf(a.args)
	if len(args) > 1 {
		args[1] = a.bigint(a.args[1])
	}
	if a.node.Nulls == "IGNORE" {
		args[len(args)-1] += " IGNORE NULLS"
	}
	return typed(a.of(strings.ToLower(a.node.Name), args...), a.args[0].typ)
}

func (s *scope) window(c *snowsql.Call) string {
	w := c.Over
	sql := clause("PARTITION BY", commas(each(s.exprs(w.PartitionBy), identity))) + s.orderBy(w.OrderBy)
	switch {
	case w.Frame != nil && len(w.OrderBy) == 0:
		failAt(w, sqlerr.Syntax, "Window frame requires an ORDER BY clause.")
	case w.Frame != nil:
		sql += " " + w.Frame.Unit + " BETWEEN " + s.frameBound(w, w.Frame.Start) + " AND " + s.frameBound(w, w.Frame.End)
	case strings.HasSuffix(c.Name, "_VALUE"), c.Name == "RATIO_TO_REPORT":
		// Unlike the standard, Snowflake gives these the whole partition.
		sql += " ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
	}
	return " OVER (" + sql + ")"
}

func (s *scope) frameBound(w *snowsql.Window, b *snowsql.Bound) string {
	if b == nil {
		return "CURRENT ROW"
	}
	if b.Amount == nil {
		return b.Kind
	}
	interval, isInterval := b.Amount.(*snowsql.Interval)
	key := s.expr(w.OrderBy[0].X).typ.Kind
	if w.Frame.Unit == "ROWS" || key.IsNumeric() && !isInterval {
		return strconv.Itoa(s.count(b.Amount)) + " " + b.Kind
	}
	if !isInterval || !key.IsTemporal() {
		failAt(b, sqlerr.ArgumentTypes, "a RANGE frame takes a number over a numeric key, or an INTERVAL over a date or timestamp")
	}
	var micros int64
	for _, p := range spans(interval) {
		unit, fixed := sqlfunc.UnitDuration(p.unit)
		if !fixed {
			fail(sqlerr.NotEmulated("a RANGE frame in %s", p.unit))
		}
		micros += int64(p.count) * unit.Microseconds()
	}
	if key == val.TZ {
		return "(" + strconv.FormatInt(micros, 10) + "::HUGEINT * " + strconv.Itoa(1<<offsetBits) + ") " + b.Kind
	}
	return strconv.FormatInt(micros, 10) + " " + b.Kind
}

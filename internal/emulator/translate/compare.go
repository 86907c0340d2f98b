package translate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
	"github.com/sluice/sluice/internal/snowsql"
)

// identity gives SQL that is equal exactly when values are. Timestamps are equal
// when their instants are, whatever their offsets.
func identity(x expr) string {
	if x.typ.Kind == val.TZ {
		return fmt.Sprintf("(%s - (%[1]s & %d))", x.sql, 1<<offsetBits-1)
	}
	return x.sql
}

// sortKey gives SQL that sorts as values do.
func (t *translator) sortKey(x expr) string {
	if x.typ.Kind == val.Variant {
		return t.call("$VARIANT_KEY", x).sql
	}
	return identity(x)
}

// comparable gives SQL for each expression that DuckDB compares as Snowflake would them.
func (t *translator) comparable(xs ...expr) []string {
	has := func(kinds ...val.Kind) bool {
		return slices.ContainsFunc(xs, func(x expr) bool { return slices.Contains(kinds, x.typ.Kind) })
	}
	if has(val.Number) && has(val.Variant) && !has(val.Float) {
		return each(xs, func(x expr) string { return t.call("$NUMBER_KEY", x).sql })
	}
	digits, scale := 0, 0
	for _, x := range xs {
		if x.typ.Kind == val.Number {
			digits, scale = max(digits, x.typ.Digits()), max(scale, x.typ.Scale)
		}
	}
	if digits+scale > val.MaxPrecision && !has(val.Float, val.Boolean) {
		// No NUMBER holds both sides.
		return each(xs, func(x expr) string { return t.call("$NUMBER_KEY", x).sql })
	}
	return each(t.unify(xs), t.sortKey)
}

func (t *translator) compare(a expr, op string, b expr) expr {
	sides := t.comparable(a, b)
	return predicate(sides[0] + " " + op + " " + sides[1])
}

func (s *scope) tuple(e snowsql.Expr) []expr {
	if tuple, ok := e.(*snowsql.Tuple); ok {
		return s.exprs(tuple.Items)
	}
	return []expr{s.expr(e)}
}

func (s *scope) in(in *snowsql.In) expr {
	left := s.tuple(in.X)
	if in.Query != nil {
		return s.inQuery(in, left)
	}
	rows := each(in.List, s.tuple)
	if len(left) == 1 && !slices.ContainsFunc(rows, func(row []expr) bool { return len(row) != 1 }) {
		keys := s.comparable(append(left, slices.Concat(rows...)...)...)
		return predicate(keys[0] + " IN (" + commas(keys[1:]) + ")")
	}
	return predicate(strings.Join(each(rows, func(row []expr) string { return s.rowsEqual(in, left, row) }), " OR "))
}

func (s *scope) rowsEqual(at snowsql.Node, a, b []expr) string {
	if len(a) != len(b) {
		failAt(at, sqlerr.ArgumentTypes, "the two sides of IN have %d and %d values", len(a), len(b))
	}
	tests := make([]string, len(a))
	for i := range a {
		tests[i] = s.compare(a[i], "=", b[i]).sql
	}
	return "(" + strings.Join(tests, " AND ") + ")"
}

func (s *scope) inQuery(in *snowsql.In, left []expr) expr {
	from, right := s.subquery(s.query(in.Query, s))
	equal := s.rowsEqual(in, left, right)
	if len(left) == 1 {
		keys := s.comparable(left[0], right[0])
		return predicate(keys[0] + " IN (SELECT " + keys[1] + " FROM " + from + ")")
	}
	return predicate(fmt.Sprintf("CASE WHEN EXISTS (FROM %s WHERE %s) THEN true WHEN NOT EXISTS (FROM %[1]s WHERE %[2]s IS NULL) THEN false END", from, equal))
}

// orderItem gives one key of an ORDER BY. In Snowflake, NULL sorts above every value.
func (t *translator) orderItem(x expr, item *snowsql.OrderItem) string {
	sql := t.sortKey(x)
	if item.Desc {
		sql += " DESC"
	}
	if item.Nulls == "FIRST" || item.Nulls == "" && item.Desc {
		return sql + " NULLS FIRST"
	}
	return sql + " NULLS LAST"
}

func (s *scope) orderBy(items []*snowsql.OrderItem) string {
	return clause("ORDER BY", commas(each(items, func(item *snowsql.OrderItem) string { return s.orderItem(s.expr(item.X), item) })))
}

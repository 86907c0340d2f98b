package translate

import (
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	"github.com/sluice/sluice/internal/emulator/sqlfunc"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
	"github.com/sluice/sluice/internal/snowsql"
)

// aggregator defines an aggregate or window function.
type aggregator struct {
	least, most int // arguments
	build       func(a *aggregation) expr
	// ordered marks a function that exists only over a window with ORDER BY.
	ordered bool
}

// aggregation is a call being compiled.
type aggregation struct {
	*scope
	node   *snowsql.Call
	args   []expr
	within string // WITHIN GROUP's ORDER BY
	over   string
}

// of applies one of DuckDB's aggregates under the call's DISTINCT and OVER.
func (a *aggregation) of(function string, args ...string) string {
	if a.node.Distinct {
		return function + "(DISTINCT " + commas(args) + ")" + a.over
	}
	return function + "(" + commas(args) + ")" + a.over
}

var countType = val.NumberType(18, 0)

func aggregateNamed(name string) (aggregator, bool) {
	switch name {
	case "COUNT":
		return aggregator{least: 1, most: 100, build: count}, true
	case "SUM", "AVG", "RATIO_TO_REPORT":
		return aggregator{least: 1, most: 1, build: sum}, true
	case "MIN", "MAX", "ANY_VALUE", "MODE", "COUNT_IF", "BOOLOR_AGG", "BOOLAND_AGG", "APPROX_COUNT_DISTINCT", "HLL":
		return aggregator{least: 1, most: 1, build: simple}, true
	case "MIN_BY", "MAX_BY":
		return aggregator{least: 2, most: 2, build: func(a *aggregation) expr {
			return typed(a.of("arg_"+strings.ToLower(name[:3])+"_null", a.args[0].sql, a.sortKey(a.args[1])), a.args[0].typ)
		}}, true
	case "STDDEV", "STDDEV_SAMP", "STDDEV_POP", "VARIANCE", "VAR_SAMP", "VAR_POP":
		return aggregator{least: 1, most: 1, build: statistic}, true
	case "CORR", "COVAR_POP", "COVAR_SAMP":
		return aggregator{least: 2, most: 2, build: statistic}, true
	case "MEDIAN", "PERCENTILE_CONT", "PERCENTILE_DISC":
		return aggregator{least: 1, most: 1, build: percentile}, true
	case "APPROX_PERCENTILE":
		return aggregator{least: 2, most: 2, build: percentile}, true
	case "LISTAGG":
		return aggregator{least: 1, most: 2, build: listAgg}, true
	case "ARRAY_AGG", "ARRAYAGG", "ARRAY_UNIQUE_AGG":
		return aggregator{least: 1, most: 1, build: arrayAgg}, true
	case "OBJECT_AGG":
		return aggregator{least: 2, most: 2, build: objectAgg}, true
	case "GROUPING":
		return aggregator{least: 1, most: 62, build: func(a *aggregation) expr {
			return typed("grouping("+commas(each(a.args, identity))+")", countType)
		}}, true
	}
	return windowNamed(name)
}

func (s *scope) aggregate(c *snowsql.Call, def aggregator) expr {
	needArgs(c, def.least, def.most)
	switch {
	case c.WithinGroup != nil && !strings.Contains(" LISTAGG ARRAY_AGG ARRAYAGG PERCENTILE_CONT PERCENTILE_DISC ", " "+c.Name+" "):
		failAt(c, sqlerr.Syntax, "function %s does not take WITHIN GROUP", c.Name)
	case def.ordered && (c.Over == nil || len(c.Over.OrderBy) == 0):
		failAt(c, sqlerr.Syntax, "Window function type [%s] requires ORDER BY in window specification.", c.Name)
	case c.Over == nil && c.Name == "RATIO_TO_REPORT":
		failAt(c, sqlerr.Syntax, "Missing window specification for function [%s].", c.Name)
	case c.Over != nil && !s.allowWindows:
		failAt(c, sqlerr.NotGrouped, "Window function [%s] may appear only in SELECT, QUALIFY and ORDER BY, and not inside another.", c.Name)
	case c.Over == nil && !s.allowAggregates:
		failAt(c, sqlerr.NotGrouped, "Aggregate function [%s] may not appear in WHERE, ON or GROUP BY, or inside another.", c.Name)
	}
	a, mark := &aggregation{scope: s, node: c}, len(s.loose)
	defer func(aggregates, windows bool) { s.allowAggregates, s.allowWindows = aggregates, windows }(s.allowAggregates, s.allowWindows)
	if s.allowWindows = false; c.Over != nil {
		s.windows++
		a.over = s.window(c)
	} else {
		s.aggregates++
		s.allowAggregates = false
		defer func() { s.loose = s.loose[:mark] }()
	}
	a.args, a.within = s.aggregateArgs(c), s.orderBy(c.WithinGroup)
	return def.build(a)
}

func (s *scope) aggregateArgs(c *snowsql.Call) []expr {
	if c.Name == "COUNT" {
		if star, ok := c.Args[0].(*snowsql.Star); ok && len(star.Table) == 0 && !c.Distinct {
			return nil
		} else if ok {
			return each(s.star(star), func(c column) expr { return c.expr })
		}
	}
	return s.exprs(c.Args)
}

// count counts the rows in which no argument is NULL.
func count(a *aggregation) expr {
	keys := each(a.args, identity)
	if len(keys) > 1 {
		keys = []string{"CASE WHEN " + strings.Join(keys, " IS NOT NULL AND ") + " IS NOT NULL THEN row(" + commas(keys) + ") END"}
	}
	return typed(a.of("count", keys...), countType)
}

func sum(a *aggregation) expr {
	x := a.numeric(a.args[0])
	typ := x.typ
	if typ.Kind == val.Number {
		typ = val.NumberType(typ.Precision+12, typ.Scale)
	}
	total := typed(a.of("sum", x.sql), typ)
	switch a.node.Name {
	case "AVG":
		return a.call("$/", total, typed(a.of("count", x.sql), countType))
	case "RATIO_TO_REPORT":
		return a.call("$/", x, total)
	}
	if typ.Precision == val.MaxPrecision {
		// DuckDB's sum may pass 38 digits unnoticed.
		return a.callback(&sqlfunc.Call{Name: "$CAST", Result: typ}, total)
	}
	return total
}

func simple(a *aggregation) expr {
	x, name := a.args[0], strings.ToLower(a.node.Name)
	switch name {
	case "count_if":
		return typed(a.of("count", "nullif("+a.cast(x, val.Boolean.Type()).sql+", false)"), countType)
	case "boolor_agg", "booland_agg":
		return predicate(a.of("bool_"+strings.TrimSuffix(name[4:], "_agg"), a.cast(x, val.Boolean.Type()).sql))
	case "approx_count_distinct", "hll":
		return typed("count(DISTINCT "+identity(x)+")"+a.over, countType)
	case "min", "max":
		if x.typ.Kind == val.Variant {
			return typed(a.of("arg_"+name, x.sql, a.sortKey(x)), x.typ)
		}
	}
	return typed(a.of(name, x.sql), x.typ)
}

func statistic(a *aggregation) expr {
	args := each(a.args, func(x expr) string { return a.implicit(x, val.Float).sql })
	return typed(a.of(strings.ToLower(a.node.Name), args...), val.Float.Type())
}

func percentile(a *aggregation) expr {
	x, fraction, descending := a.args[0], expr{value: val.Int(1).Quo(val.Int(2), 1, val.HalfAway)}, false
	switch within := a.node.WithinGroup; {
	case a.node.Name == "APPROX_PERCENTILE":
		x, fraction = a.implicit(x, val.Float), a.args[1]
	case a.node.Name == "MEDIAN":
	case len(within) != 1:
		failAt(a.node, sqlerr.Syntax, "function %s needs WITHIN GROUP (ORDER BY one expression)", a.node.Name)
	default:
		x, fraction, descending = a.expr(within[0].X), a.args[0], within[0].Desc
	}
	p, ok := fraction.value.(val.Decimal)
	if !ok || p.Float() < 0 || p.Float() > 1 {
		failAt(a.node, sqlerr.ArgumentTypes, "the percentile must be a constant from 0 to 1")
	}
	x = a.numeric(x)
	if descending {
		x = a.call("$NEGATE", x)
	}
	if a.node.Name == "PERCENTILE_DISC" {
		x = typed(a.of("quantile_disc", x.sql, p.String()), x.typ)
	} else {
		x = a.interpolate(x, p)
	}
	if descending {
		x = a.call("$NEGATE", x)
	}
	return x
}

// interpolate is a continuous percentile. DuckDB's own goes through doubles, so
// for a NUMBER the two neighbours are picked from the sorted values instead.
func (a *aggregation) interpolate(x expr, p val.Decimal) expr {
	if x.typ.Kind == val.Float {
		return typed(a.of("quantile_cont", x.sql, p.String()), x.typ)
	}
	pType, _ := p.Type()
	rank := a.arithmetic(typed(a.of("count", x.sql)+" - 1", countType), "*", literal(p, pType))
	below := a.call("FLOOR", rank)
	neighbour := func(index expr) expr {
		return typed(fmt.Sprintf("list_sort(%s, 'ASC', 'NULLS LAST')[%s::BIGINT + 1]", a.of("list", x.sql), index.sql), x.typ)
	}
	low, high := neighbour(below), neighbour(a.call("CEIL", rank))
	exact := a.arithmetic(low, "+", a.arithmetic(a.arithmetic(high, "-", low), "*", a.arithmetic(rank, "-", below)))
	return a.cast(exact, val.NumberType(x.typ.Precision+3, x.typ.Scale+3))
}

// joined concatenates texts in WITHIN GROUP's order, giving the empty string for none.
func (a *aggregation) joined(text, separator string, distinct bool) string {
	if !distinct {
		return "coalesce(string_agg(" + text + ", " + separator + a.within + ")" + a.over + ", '')"
	}
	// DuckDB's DISTINCT allows no ORDER BY but the argument's own, which is text by now.
	list := "list(" + text + a.within + ")" + a.over
	return fmt.Sprintf("coalesce(array_to_string(list_transform([%s], lambda l: list_filter(l, lambda v, i: list_position(l, v) = i))[1], %s), '')", list, separator)
}

func listAgg(a *aggregation) expr {
	separator := textLiteral("")
	if len(a.args) == 2 {
		if separator = a.implicit(a.args[1], val.Text); !separator.constant {
			failAt(a.node, sqlerr.ArgumentTypes, "the delimiter of LISTAGG must be a constant")
		}
	}
	return typed(a.joined(a.implicit(a.args[0], val.Text).sql, separator.sql, a.node.Distinct), val.Text.Type())
}

func arrayAgg(a *aggregation) expr {
	elements := a.joined(a.cast(a.args[0], val.Variant.Type()).sql, "','", a.node.Distinct || a.node.Name == "ARRAY_UNIQUE_AGG")
	return typed("'[' || "+elements+" || ']'", val.Array.Type())
}

func objectAgg(a *aggregation) expr {
	key, value := a.cast(a.implicit(a.args[0], val.Text), val.Variant.Type()), a.cast(a.args[1], val.Variant.Type())
	text := typed("'{' || "+a.joined(key.sql+" || ':' || "+value.sql, "','", false)+" || '}'", val.Text.Type())
	return expr{sql: a.call("PARSE_JSON", text).sql, typ: val.Object.Type()}
}

package translate

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
	"github.com/sluice/sluice/internal/snowsql"
)

// item is one column of a select list. It is compiled wherever it is used,
// since GROUP BY and ORDER BY can refer to it.
type item struct {
	name    string
	notNull bool
	compile func() expr
}

func (s *scope) starItems(star *snowsql.Star) []item {
	return each(s.star(star), func(c column) item {
		return item{c.name, c.notNull, func() expr { return s.grouped(func() expr { return s.use(&c) }) }}
	})
}

func (s *scope) items(list []*snowsql.SelectItem) []item {
	var items []item
	s.aliases = map[string]snowsql.Expr{}
	for _, it := range list {
		if star, ok := it.X.(*snowsql.Star); ok {
			items = append(items, s.starItems(star)...)
			continue
		}
		name := strings.ToUpper(it.Text)
		if ref, ok := it.X.(*snowsql.ColumnRef); ok {
			name = ref.Name()
		}
		if it.Alias != "" {
			name, s.aliases[it.Alias] = it.Alias, it.X
		}
		items = append(items, item{name: name, compile: func() expr { return s.expr(it.X) }})
	}
	return items
}

func (s *scope) selectBlock(b *snowsql.Select, order []*snowsql.OrderItem) relation {
	from := s.from(b.From)
	items := s.items(b.Items)
	where := s.condition(b.Where)
	groupBy := s.groupBy(b, items)

	s.loose, s.allowAggregates = nil, true
	having := s.condition(b.Having)
	s.allowWindows = true
	var r relation
	outputs := each(items, func(it item) expr {
		x := it.compile()
		r.columns = append(r.columns, val.Column{Name: it.name, Type: x.typ, NotNull: it.notNull})
		return x
	})
	qualify := s.condition(b.Qualify)
	if qualify != "" && s.windows == 0 {
		failAt(b.Qualify, sqlerr.Syntax, "found QUALIFY clause but no window function.")
	}
	orderBy := s.orderResult(order, items)
	if (groupBy != "" || having != "" || s.aggregates > 0) && len(s.loose) > 0 {
		failAt(b, sqlerr.NotGrouped, "[%s] is neither an aggregate nor a valid group by expression", s.loose[0])
	}

	r.sql = "SELECT "
	if b.Distinct {
		r.sql += "DISTINCT ON (" + commas(each(outputs, identity)) + ") "
	}
	r.sql += selectList(outputs) + clause("FROM", from) + clause("WHERE", where) + clause("GROUP BY", groupBy) +
		clause("HAVING", having) + clause("QUALIFY", qualify) + orderBy
	if b.Top != nil {
		r.sql = "FROM (" + r.sql + " LIMIT " + strconv.Itoa(s.count(b.Top)) + ")"
	}
	return r
}

// numbered returns the item that a bare number stands for.
func numbered(e snowsql.Expr, items []item) (item, bool) {
	l, ok := e.(*snowsql.Literal)
	if !ok || l.Kind != snowsql.NumberLiteral {
		return item{}, false
	}
	n, err := strconv.Atoi(l.Value)
	if err != nil || n < 1 || n > len(items) {
		failAt(e, sqlerr.UnknownColumn, "[%s] is not the position of a selected column", l.Value)
	}
	return items[n-1], true
}

// orderResult compiles a query's ORDER BY, in which the select list's names come first.
func (s *scope) orderResult(order []*snowsql.OrderItem, items []item) string {
	return clause("ORDER BY", commas(each(order, func(o *snowsql.OrderItem) string {
		if it, ok := numbered(o.X, items); ok {
			return s.orderItem(it.compile(), o)
		}
		if ref, ok := o.X.(*snowsql.ColumnRef); ok && len(ref.Parts) == 1 {
			if i := slices.IndexFunc(items, func(it item) bool { return it.name == ref.Name() }); i >= 0 {
				return s.orderItem(items[i].compile(), o)
			}
		}
		return s.orderItem(s.expr(o.X), o)
	})))
}

func (s *scope) groupBy(b *snowsql.Select, items []item) string {
	keys := each(b.GroupBy, func(e snowsql.Expr) string { return s.groupItem(e, items) })
	if !b.GroupByAll {
		return commas(keys)
	}
	var plain []item
	s.allowAggregates, s.allowWindows = true, true
	for _, it := range items {
		before := s.aggregates + s.windows
		if !it.compile().constant && s.aggregates+s.windows == before {
			plain = append(plain, it)
		}
	}
	s.allowAggregates, s.allowWindows = false, false
	return commas(each(plain, func(it item) string { return s.groupKey(it.compile()) }))
}

func (s *scope) groupItem(e snowsql.Expr, items []item) string {
	list := func(list []snowsql.Expr) string {
		return "(" + commas(each(list, func(e snowsql.Expr) string { return s.groupItem(e, items) })) + ")"
	}
	switch e := e.(type) {
	case *snowsql.Grouping:
		return e.Kind + list(e.Items)
	case *snowsql.Tuple:
		return list(e.Items)
	}
	if it, ok := numbered(e, items); ok {
		return s.groupKey(it.compile())
	}
	return s.groupKey(s.expr(e))
}

func (s *scope) groupKey(x expr) string {
	if s.groups == nil {
		s.groups = map[string]string{}
	}
	key := identity(x)
	if s.groups[x.sql] = key; key != x.sql {
		// One instant at several offsets is one group, shown at one of them.
		s.groups[x.sql] = "(CASE WHEN " + key + " IS NOT NULL THEN min(" + x.sql + ") END)"
	}
	return key
}

package translate

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
	"github.com/sluice/sluice/internal/snowsql"
)

// relation is a compiled query, whose columns DuckDB knows as c0, c1...
type relation struct {
	sql     string
	columns []val.Column
}

func selectList(xs []expr) string {
	list := make([]string, len(xs))
	for i, x := range xs {
		list[i] = x.sql + " AS c" + strconv.Itoa(i)
	}
	return commas(list)
}

// subquery returns r as an item of FROM, and its columns.
func (t *translator) subquery(r relation) (from string, columns []expr) {
	name := t.newName("r")
	for i, c := range r.columns {
		columns = append(columns, expr{sql: name + ".c" + strconv.Itoa(i), typ: c.Type})
	}
	return "(" + r.sql + ") AS " + name, columns
}

// convert returns r with the types of other columns.
func (t *translator) convert(r relation, columns []val.Column) relation {
	from, xs := t.subquery(r)
	for i := range xs {
		xs[i] = t.cast(xs[i], columns[i].Type)
	}
	return relation{"SELECT " + selectList(xs) + " FROM " + from, columns}
}

// renamed returns r with its first columns renamed.
func (r relation) renamed(at snowsql.Node, names []string) relation {
	if len(names) > len(r.columns) {
		failAt(at, sqlerr.ColumnCount, "%d column names are given for %d columns", len(names), len(r.columns))
	}
	r.columns = slices.Clone(r.columns)
	for i, name := range names {
		r.columns[i].Name = name
	}
	return r
}

func (t *translator) query(q *snowsql.Query, outer *scope) relation {
	s := t.newScope(outer)
	with := s.with(q)
	var r relation
	if block, ok := q.Body.(*snowsql.Select); ok {
		r = s.selectBlock(block, q.OrderBy)
	} else {
		r = t.body(q.Body, s)
		from := s.add(r, nil)
		r.sql = "SELECT * FROM " + from + s.orderResult(q.OrderBy, s.starItems(&snowsql.Star{}))
	}
	if q.Limit != nil {
		r.sql += " LIMIT " + strconv.Itoa(s.count(q.Limit))
	}
	if q.Offset != nil {
		r.sql += " OFFSET " + strconv.Itoa(s.count(q.Offset))
	}
	r.sql = with + r.sql
	return r
}

func (t *translator) body(body snowsql.QueryBody, outer *scope) relation {
	switch b := body.(type) {
	case *snowsql.Select:
		return t.newScope(outer).selectBlock(b, nil)
	case *snowsql.SetOp:
		return t.setOp(b, t.body(b.Left, outer), t.body(b.Right, outer))
	}
	return t.query(body.(*snowsql.Query), outer)
}

func (t *translator) setOp(op *snowsql.SetOp, left, right relation) relation {
	switch {
	case op.ByName:
		fail(sqlerr.NotEmulated("UNION BY NAME"))
	case op.All && op.Op != "UNION":
		failAt(op, sqlerr.Unsupported, "Unsupported feature '%s ALL'.", op.Op)
	}
	checkWidths(op, left, right)
	columns := make([]val.Column, len(left.columns))
	for i, c := range left.columns {
		columns[i] = val.Column{Name: c.Name, Type: commonType(c.Type, right.columns[i].Type)}
	}
	keyword := op.Op
	if op.All {
		keyword += " ALL"
	}
	return relation{fmt.Sprintf("(%s) %s (%s)", t.convert(left, columns).sql, keyword, t.convert(right, columns).sql), columns}
}

func checkWidths(at snowsql.Node, a, b relation) {
	if len(a.columns) != len(b.columns) {
		failAt(at, sqlerr.ColumnCount, "invalid number of result columns for set operator input branches, expected %d, got %d", len(a.columns), len(b.columns))
	}
}

// with compiles a query's CTEs into s and returns their SQL.
func (s *scope) with(q *snowsql.Query) string {
	if len(q.With) == 0 {
		return ""
	}
	s.ctes = map[string]relation{}
	return "WITH RECURSIVE " + commas(each(q.With, func(cte *snowsql.CTE) string {
		name := s.newName("w")
		var r relation
		if union := cte.Recursion(); union != nil {
			r = s.recursive(cte, union, name)
		} else {
			r = s.query(cte.Query, s).renamed(cte, cte.Columns)
		}
		s.ctes[cte.Name] = relation{"FROM " + name, r.columns}
		return name + " AS (" + r.sql + ")"
	})) + " "
}

// recursive takes the anchor's types, at their full size since the values grow.
func (s *scope) recursive(cte *snowsql.CTE, union *snowsql.SetOp, name string) relation {
	anchor := s.body(union.Left, s).renamed(cte, cte.Columns)
	columns := each(anchor.columns, func(c val.Column) val.Column {
		typ := c.Type.Kind.Type()
		typ.Scale = c.Type.Scale
		return val.Column{Name: c.Name, Type: typ}
	})
	s.ctes[cte.Name] = relation{"FROM " + name, columns}
	step := s.body(union.Right, s)
	checkWidths(union, anchor, step)
	return relation{s.convert(anchor, columns).sql + " UNION ALL " + s.convert(step, columns).sql, columns}
}

// values compiles rows of expressions, each column taking the type that suits all its values.
func (t *translator) values(names []string, rows [][]expr) relation {
	r := relation{columns: make([]val.Column, len(names))}
	aliases := make([]string, len(names))
	for i, name := range names {
		unified := t.unify(each(rows, func(row []expr) expr { return row[i] }))
		for j := range rows {
			rows[j][i] = unified[j]
		}
		r.columns[i], aliases[i] = val.Column{Name: name, Type: unified[0].typ}, "c"+strconv.Itoa(i)
	}
	r.sql = "FROM (" + valuesSQL(rows) + ") AS v(" + commas(aliases) + ")"
	return r
}

func valuesSQL(rows [][]expr) string {
	return "VALUES " + commas(each(rows, func(row []expr) string { return "(" + commas(sqlOf(row)) + ")" }))
}

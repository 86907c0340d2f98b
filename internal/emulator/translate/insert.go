package translate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/emulator/catalog"
	"github.com/sluice/sluice/internal/emulator/sqlerr"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
	"github.com/sluice/sluice/internal/snowsql"
)

// target finds the table that DML changes.
func (t *translator) target(name *snowsql.Name, privileges ...string) *catalog.Object {
	o := must(t.Find(snowsql.KindTable, name, ""))
	if o.Kind != snowsql.KindTable {
		failAt(name, sqlerr.WrongObjectType, "'%s' is a %s, and only a table's rows can be changed.", o.Path, strings.ToLower(string(o.Kind)))
	}
	for _, p := range privileges {
		must(0, t.View.Require(p, o))
	}
	t.plan.Target = o
	return o
}

// assigned returns the named columns, or with no names all that are stored.
func assigned(at snowsql.Node, table *catalog.Object, names []string) []catalog.Column {
	if len(names) == 0 {
		return table.Stored()
	}
	seen := map[string]bool{}
	return each(names, func(name string) catalog.Column {
		c := table.Column(name)
		if c == nil || c.Virtual != "" {
			failAt(at, sqlerr.UnknownColumn, "invalid identifier '%s'", snowsql.FormatIdent(name))
		}
		if seen[name] {
			failAt(at, sqlerr.DuplicateColumn, "duplicate column name '%s'", name)
		}
		seen[name] = true
		return *c
	})
}

// assign converts x for a column, and checks it against NOT NULL.
func (t *translator) assign(x expr, c catalog.Column) expr {
	from, to := x.typ.Kind, c.Type.Kind
	if !val.Castable(from, to) || !t.inPipe && from != to &&
		(to.IsJSON() && (from == val.Text || from.IsTemporal() || from == val.Binary) || to.IsTemporal() && from.IsNumeric() ||
			to == val.Text && (from == val.Object || from == val.Array || from == val.Binary)) {
		fail(sqlerr.TypeMismatch.Compilef("Expression type does not match column data type, expecting %s but got %s for column %s", c.Type, x.typ, c.Name))
	}
	if x = t.cast(x, c.Type); c.NotNull {
		return t.call("$NOT_NULL", x, textLiteral(c.Name))
	}
	return x
}

func (t *translator) defaultOf(c catalog.Column) expr {
	switch {
	case c.Step != 0:
		t.plan.Varies = true
		return typed(fmt.Sprintf("nextval('%s')::HUGEINT * %d + %d", SequenceName(c), c.Step, c.Start), val.Number.Type())
	case c.Default != "":
		return t.newScope(nil).expr(must(snowsql.ParseExpr(c.Default)))
	}
	return null
}

// Default compiles a query for as many of a column's default values as its one
// parameter says. The current time in it stays what it is now.
func (c Context) Default(column catalog.Column) (*Plan, error) {
	return c.compile(func(t *translator) string {
		column.NotNull = false
		return "SELECT " + t.assign(t.defaultOf(column), column).sql + " FROM range($1::BIGINT)"
	})
}

// Backfill compiles the UPDATE that gives a new column its default in every row.
func (c Context) Backfill(table *catalog.Object, column catalog.Column) (*Plan, error) {
	return c.compile(func(t *translator) string {
		return "UPDATE " + TableName(table) + " SET " + ColumnName(column) + " = " + t.assign(t.defaultOf(column), column).sql
	})
}

// fullRow returns a value for each stored column: the one given, or the default.
func (t *translator) fullRow(at snowsql.Node, table *catalog.Object, columns []catalog.Column, given []expr) []expr {
	if len(given) != len(columns) {
		failAt(at, sqlerr.ColumnCount, "Insert value list does not match column list expecting %d but got %d", len(columns), len(given))
	}
	return each(table.Stored(), func(c catalog.Column) expr {
		if i := slices.Index(columns, c); i >= 0 {
			return t.assign(given[i], c)
		}
		return t.assign(t.defaultOf(c), c)
	})
}

// orDefault compiles the values for some columns, any of which may be the word DEFAULT.
func (t *translator) orDefault(list []snowsql.Expr, columns []catalog.Column, compile func(snowsql.Expr) expr) []expr {
	xs := make([]expr, len(list))
	for i, e := range list {
		if l, ok := e.(*snowsql.Literal); ok && l.Kind == snowsql.DefaultLiteral && i < len(columns) {
			xs[i] = t.defaultOf(columns[i])
		} else {
			xs[i] = compile(e)
		}
	}
	return xs
}

// Insert compiles a query for the rows that an INSERT adds, as the stored columns
// of its Target. The statement is repeated for each row of binds.
func (c Context) Insert(stmt *snowsql.Insert, binds [][]val.Typed) (*Plan, error) {
	return c.compile(func(t *translator) string {
		table := t.target(stmt.Table, "INSERT")
		if stmt.Overwrite {
			must(0, t.View.Require("DELETE", table))
		}
		columns := assigned(stmt, table, stmt.Columns)
		if stmt.Query != nil {
			var queries []string
			for _, t.Binds = range binds {
				queries = append(queries, t.rowsFor(stmt, table, columns, t.query(stmt.Query, nil)))
			}
			return strings.Join(queries, " UNION ALL ")
		}
		var rows [][]expr
		for _, t.Binds = range binds {
			for _, row := range stmt.Rows {
				rows = append(rows, t.fullRow(row, table, columns, t.orDefault(row.Items, columns, t.valuesItem)))
			}
		}
		return valuesSQL(rows)
	})
}

func (t *translator) rowsFor(at snowsql.Node, table *catalog.Object, columns []catalog.Column, r relation) string {
	from, given := t.subquery(r)
	return "SELECT " + selectList(t.fullRow(at, table, columns, given)) + " FROM " + from
}

// Fill compiles a query that gives the rows of q as the stored columns of table.
func (c Context) Fill(table *catalog.Object, q *snowsql.Query) (*Plan, error) {
	return c.compile(func(t *translator) string { return t.rowsFor(q, table, table.Stored(), t.query(q, nil)) })
}

// Pipe compiles the query of a transforming pipe, to give the stored columns of
// table. Its one parameter is the rows in canonical JSON, a line each.
func (c Context) Pipe(table *catalog.Object, stmt *snowsql.Copy, q *snowsql.Query) (*Plan, error) {
	return c.compile(func(t *translator) string {
		t.inPipe = true
		reads := false
		snowsql.Walk(q, func(n snowsql.Node) bool {
			source, ok := n.(snowsql.Source)
			reads = reads || ok && CheckDataSource(source) == nil
			return !reads
		})
		if !reads {
			fail(errNotStreaming)
		}
		return t.rowsFor(stmt, table, assigned(stmt, table, stmt.Columns), t.query(q, nil))
	})
}

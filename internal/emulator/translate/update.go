package translate

import (
	"fmt"

	"github.com/sluice/sluice/internal/emulator/catalog"
	"github.com/sluice/sluice/internal/snowsql"
)

// Update compiles an UPDATE.
func (c Context) Update(stmt *snowsql.Update) (*Plan, error) {
	return c.compile(func(t *translator) string {
		s, table := t.newScope(nil), t.target(stmt.Table.Name, "UPDATE")
		target, from := s.addTable(table, stmt.Table.Alias), s.from(stmt.From)
		return "UPDATE " + target + " SET " + s.set(table, stmt.Set) + clause("FROM", from) + clause("WHERE", s.condition(stmt.Where))
	})
}

func (s *scope) set(table *catalog.Object, set []*snowsql.Assignment) string {
	columns := assigned(set[0], table, each(set, func(a *snowsql.Assignment) string { return a.Column.Name() }))
	values := s.orDefault(each(set, func(a *snowsql.Assignment) snowsql.Expr { return a.Value }), columns, s.expr)
	list := make([]string, len(set))
	for i, c := range columns {
		list[i] = ColumnName(c) + " = " + s.assign(values[i], c).sql
	}
	return commas(list)
}

// Delete compiles a DELETE.
func (c Context) Delete(stmt *snowsql.Delete) (*Plan, error) {
	return c.compile(func(t *translator) string {
		s := t.newScope(nil)
		target := s.addTable(t.target(stmt.Table.Name, "DELETE"), stmt.Table.Alias)
		return "DELETE FROM " + target + clause("USING", s.from(stmt.Using)) + clause("WHERE", s.condition(stmt.Where))
	})
}

// Merge compiles a MERGE, which returns INSERT, UPDATE or DELETE for each row that it changes.
func (c Context) Merge(stmt *snowsql.Merge) (*Plan, error) {
	return c.compile(func(t *translator) string {
		s := t.newScope(nil)
		table := t.target(stmt.Table.Name, each(stmt.Clauses, func(c *snowsql.MergeClause) string { return c.Op })...)
		target := s.addTable(table, stmt.Table.Alias)
		rowID := fmt.Sprintf("r%d.rowid", t.relations)
		sourceOnly := t.newScope(nil)
		source := sourceOnly.source(stmt.Using)
		s.columns = append(s.columns, sourceOnly.columns...)
		on := s.condition(stmt.On)

		sql, action := "MERGE INTO "+target+" USING "+source+" ON "+on, ""
		for _, c := range stmt.Clauses {
			if !c.Matched {
				columns := assigned(c, table, c.Columns)
				row := t.fullRow(c, table, columns, t.orDefault(c.Values, columns, sourceOnly.expr))
				sql += " WHEN NOT MATCHED" + clause("AND", sourceOnly.condition(c.And)) + " THEN INSERT " + valuesSQL([][]expr{row})
				continue
			}
			and := clause("AND", s.condition(c.And))
			if sql += " WHEN MATCHED" + and + " THEN " + c.Op; c.Op == "UPDATE" {
				sql += " SET " + s.set(table, c.Set)
			}
			action += " WHEN true" + and + " THEN '" + c.Op + "'"
		}
		if action != "" {
			// Snowflake refuses to update a row that several source rows would change.
			t.plan.Guard = fmt.Sprintf("SELECT 1 FROM %s JOIN %s ON %s GROUP BY %s HAVING count(CASE%s END) > 1 AND max(CASE%[5]s END) = 'UPDATE' LIMIT 1",
				target, source, on, rowID, action)
		}
		return sql + " RETURNING merge_action"
	})
}

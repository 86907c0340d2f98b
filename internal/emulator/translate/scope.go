package translate

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	"github.com/sluice/sluice/internal/snowsql"
)

// scope is what the expressions of one query block can refer to.
type scope struct {
	*translator
	outer   *scope
	ctes    map[string]relation
	columns []column

	// aliases are the select list's. A column of the same name wins, except in ORDER BY.
	aliases map[string]snowsql.Expr
	// groups maps the SQL of each GROUP BY key to the SQL that selects it.
	groups map[string]string
	// loose lists the columns used so far outside any aggregate or GROUP BY key.
	loose               []string
	aggregates, windows int // how many calls of each were met
	// allowAggregates and allowWindows say what the current clause may contain.
	allowAggregates, allowWindows bool
}

// column is a column that a source puts in scope.
type column struct {
	expr
	table    []string // the source's alias or full name
	name     string
	position int // within its source, from 1
	notNull  bool
	// merged is set when JOIN USING has replaced the column, which then needs its qualifier.
	merged bool
	// refusal, if set, is the error for naming the column.
	refusal error
}

func (t *translator) newScope(outer *scope) *scope { return &scope{translator: t, outer: outer} }

func (c column) in(table []string) bool {
	if len(table) == 0 {
		return !c.merged
	}
	return len(table) <= len(c.table) && slices.Equal(c.table[len(c.table)-len(table):], table)
}

// find returns the one column of this scope that matches, or nil.
func (s *scope) find(at snowsql.Node, label string, matches func(column) bool) *column {
	var found *column
	for i, c := range s.columns {
		if matches(c) {
			if found != nil {
				failAt(at, sqlerr.Ambiguous, "ambiguous column name '%s'", label)
			}
			found = &s.columns[i]
		}
	}
	return found
}

func (s *scope) use(c *column) expr {
	if c.refusal != nil {
		fail(c.refusal)
	}
	s.loose = append(s.loose, snowsql.FormatIdent(c.name))
	return c.expr
}

func (s *scope) columnRef(at snowsql.Node, parts []string) expr {
	table, name := parts[:len(parts)-1], parts[len(parts)-1]
	label := strings.Join(each(parts, snowsql.FormatIdent), ".")
	for in := s; in != nil; in = in.outer {
		if c := in.find(at, label, func(c column) bool { return c.name == name && c.in(table) }); c != nil {
			return in.use(c)
		}
		if aliased := in.aliases[name]; aliased != nil && len(table) == 0 {
			delete(in.aliases, name) // It cannot be defined by itself.
			defer func() { in.aliases[name] = aliased }()
			return in.expr(aliased)
		}
	}
	failAt(at, sqlerr.UnknownColumn, "invalid identifier '%s'", label)
	return expr{}
}

func (s *scope) positional(p *snowsql.Positional) expr {
	for in := s; in != nil; in = in.outer {
		// FLATTEN's columns yield, so that $1 still means the row beside it.
		for _, c := range in.columns {
			if c.position == p.Index && c.in(p.Table) {
				return in.use(&c)
			}
		}
	}
	failAt(p, sqlerr.UnknownColumn, "invalid identifier '$%d'", p.Index)
	return expr{}
}

// star returns the columns that * stands for, under their new names.
func (s *scope) star(star *snowsql.Star) []column {
	columns := slices.DeleteFunc(slices.Clone(s.columns), func(c column) bool { return !c.in(star.Table) })
	if len(columns) == 0 {
		failAt(star, sqlerr.UnknownColumn, "'%s' matches no columns", snowsql.Format(star))
	}
	index := func(name string) int {
		i := slices.IndexFunc(columns, func(c column) bool { return c.name == name })
		if i < 0 {
			failAt(star, sqlerr.UnknownColumn, "column '%s' does not exist", name)
		}
		return i
	}
	for _, name := range star.Exclude {
		i := index(name)
		columns = slices.Delete(columns, i, i+1)
	}
	for n, i := range each(star.Rename, func(r *snowsql.Rename) int { return index(r.From) }) {
		columns[i].name = star.Rename[n].To
	}
	for i := range columns {
		columns[i].refusal = nil
	}
	return columns
}

func (s *scope) cte(name string) (relation, bool) {
	for in := s; in != nil; in = in.outer {
		if r, ok := in.ctes[name]; ok {
			return r, true
		}
	}
	return relation{}, false
}

// grouped compiles an expression and, if it is a GROUP BY key, excuses the columns in it.
func (s *scope) grouped(compile func() expr) expr {
	mark := len(s.loose)
	x := compile()
	if sql, ok := s.groups[x.sql]; ok && s.allowAggregates {
		s.loose, x.sql = s.loose[:mark], sql
	}
	return x
}

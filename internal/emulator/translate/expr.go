package translate

import (
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
	"github.com/sluice/sluice/internal/snowsql"
)

// expr is a compiled expression. Its SQL needs no parentheses around it.
type expr struct {
	sql      string
	typ      val.Type
	constant bool
	value    any // of a constant
}

func literal(v any, t val.Type) expr { return expr{literalSQL(v, t), t, true, v} }
func textLiteral(s string) expr      { return literal(s, val.Text.Type()) }
func intLiteral(n int) expr          { return literal(val.Int(n), val.NumberType(18, 0)) }

var null = literal(nil, val.Type{})

// typed makes an expression of DuckDB SQL whose value suits t.
func typed(sql string, t val.Type) expr {
	return expr{sql: "CAST(" + sql + " AS " + StorageType(t) + ")", typ: t}
}

func predicate(sql string) expr { return expr{sql: "(" + sql + ")", typ: val.Boolean.Type()} }

func not(x expr, negate bool) expr {
	if negate {
		return predicate("NOT " + x.sql)
	}
	return x
}

func sqlOf(xs []expr) []string { return each(xs, func(x expr) string { return x.sql }) }

func (s *scope) exprs(list []snowsql.Expr) []expr { return each(list, s.expr) }

func (s *scope) expr(e snowsql.Expr) expr {
	return s.grouped(func() expr { return s.operand(e) })
}

// condition compiles a boolean expression, or gives "" for none.
func (s *scope) condition(e snowsql.Expr) string {
	if e == nil {
		return ""
	}
	return s.cast(s.expr(e), val.Boolean.Type()).sql
}

func (s *scope) operand(e snowsql.Expr) expr {
	switch e := e.(type) {
	case *snowsql.Literal:
		return literalOf(e)
	case *snowsql.Bind:
		b := must(s.bound(e))
		return literal(b.Value, b.Type)
	case *snowsql.ColumnRef:
		return s.columnRef(e, e.Parts)
	case *snowsql.BoundColumn:
		return s.columnRef(e, must(s.Parts(&snowsql.Name{Bind: e.Bind})))
	case *snowsql.Positional:
		return s.positional(e)
	case *snowsql.Path:
		return s.path(e, len(e.Steps))
	case *snowsql.Cast:
		return s.explicitCast(e)
	case *snowsql.Call:
		return s.callExpr(e)
	case *snowsql.Array:
		return s.call("ARRAY_CONSTRUCT", s.exprs(e.Items)...)
	case *snowsql.Object:
		var pairs []expr
		for _, f := range e.Fields {
			pairs = append(pairs, textLiteral(f.Name), s.expr(f.Value))
		}
		return s.call("OBJECT_CONSTRUCT", pairs...)
	case *snowsql.Subquery:
		r := s.query(e.Query, s)
		if len(r.columns) != 1 {
			failAt(e, sqlerr.ArgumentTypes, "a subquery used as a value must have one column")
		}
		return expr{sql: "(" + r.sql + ")", typ: r.columns[0].Type}
	}
	return s.operator(e)
}

func (s *scope) operator(e snowsql.Expr) expr {
	switch e := e.(type) {
	case *snowsql.Unary:
		if e.Op == "NOT" {
			return predicate("NOT " + s.condition(e.X))
		}
		if e.Op == "+" {
			return s.numeric(s.expr(e.X))
		}
		return s.call("$NEGATE", s.expr(e.X))
	case *snowsql.Binary:
		return s.binary(e)
	case *snowsql.IsNull:
		return not(predicate(s.expr(e.X).sql+" IS NULL"), e.Not)
	case *snowsql.Between:
		x := s.expr(e.X)
		return not(predicate(s.compare(x, ">=", s.expr(e.Low)).sql+" AND "+s.compare(x, "<=", s.expr(e.High)).sql), e.Not)
	case *snowsql.In:
		return not(s.in(e), e.Not)
	case *snowsql.Like:
		return not(s.like(e), e.Not)
	case *snowsql.Case:
		return s.caseExpr(e)
	case *snowsql.Exists:
		return predicate("EXISTS (" + s.query(e.Query, s).sql + ")")
	}
	failAt(e, sqlerr.Syntax, "'%s' cannot stand here", snowsql.Format(e))
	return expr{}
}

func literalOf(l *snowsql.Literal) expr {
	switch l.Kind {
	case snowsql.BoolLiteral:
		return literal(l.Value == "TRUE", val.Boolean.Type())
	case snowsql.StringLiteral:
		text := strings.ToValidUTF8(l.Value, "\uFFFD")
		return literal(text, val.Type{Kind: val.Text, Length: max(len([]rune(text)), 1)})
	case snowsql.BinaryLiteral:
		return literal(must(hex.DecodeString(l.Value)), val.Binary.Type())
	case snowsql.NumberLiteral:
		if d, ok := val.ParseDecimal(l.Value); ok {
			if t, fits := d.Type(); fits {
				return literal(d, t)
			}
		}
		return literal(must(val.Cast(l.Value, val.Text, val.Float.Type(), nil)), val.Float.Type())
	case snowsql.DefaultLiteral:
		failAt(l, sqlerr.Syntax, "DEFAULT cannot stand here")
	}
	return null
}

// path compiles the first n steps, each on its own so that any may be a GROUP BY key.
func (s *scope) path(p *snowsql.Path, n int) expr {
	if n == 0 {
		return s.expr(p.X)
	}
	return s.grouped(func() expr {
		step := p.Steps[n-1]
		if step.Index != nil {
			return s.call("GET", s.path(p, n-1), s.expr(step.Index))
		}
		return s.call("GET", s.path(p, n-1), textLiteral(step.Key))
	})
}

func (s *scope) binary(b *snowsql.Binary) expr {
	switch b.Op {
	case "AND", "OR":
		return predicate(s.condition(b.Left) + " " + b.Op + " " + s.condition(b.Right))
	case "||":
		return s.call("$||", s.expr(b.Left), s.expr(b.Right))
	case "+", "-", "*", "/", "%":
		if interval, ok := b.Right.(*snowsql.Interval); ok && (b.Op == "+" || b.Op == "-") {
			return s.addInterval(s.expr(b.Left), interval, b.Op == "-")
		}
		if interval, ok := b.Left.(*snowsql.Interval); ok && b.Op == "+" {
			return s.addInterval(s.expr(b.Right), interval, false)
		}
		return s.arithmetic(s.expr(b.Left), b.Op, s.expr(b.Right))
	}
	return s.compare(s.expr(b.Left), b.Op, s.expr(b.Right))
}

func (s *scope) arithmetic(a expr, op string, b expr) expr {
	days := textLiteral("DAY")
	switch aDate, bDate := a.typ.Kind == val.Date, b.typ.Kind == val.Date; {
	case aDate && bDate && op == "-":
		return s.call("DATEDIFF", days, b, a)
	case aDate && op == "+":
		return s.call("DATEADD", days, b, a)
	case bDate && op == "+":
		return s.call("DATEADD", days, a, b)
	case aDate && op == "-":
		return s.call("DATEADD", days, s.call("$NEGATE", b), a)
	}
	a, b = s.numeric(a), s.numeric(b)
	x := s.call("$"+op, a, b)
	// Where no digit moves, DuckDB's own arithmetic agrees and is much faster.
	sameScale := a.typ.Scale == b.typ.Scale && (op == "+" || op == "-")
	if !x.constant && a.typ.Kind == b.typ.Kind && (sameScale || op == "*" && x.typ.Scale == a.typ.Scale+b.typ.Scale) {
		return typed(a.sql+" "+op+" "+b.sql, x.typ)
	}
	return x
}

// span is one part of an INTERVAL.
type span struct {
	count int
	unit  string
}

func spans(interval *snowsql.Interval) []span {
	return each(strings.Split(interval.Value, ","), func(part string) span {
		words := append(strings.Fields(part), "SECOND")
		count, err := strconv.Atoi(words[0])
		if err != nil || len(words) > 3 {
			failAt(interval, sqlerr.Syntax, "an interval is a list of whole numbers and units, such as '1 day, 2 hours'")
		}
		return span{count, words[1]}
	})
}

func (s *scope) addInterval(x expr, interval *snowsql.Interval, subtract bool) expr {
	for _, p := range spans(interval) {
		if subtract {
			p.count = -p.count
		}
		x = s.call("DATEADD", textLiteral(p.unit), intLiteral(p.count), x)
	}
	return x
}

func (s *scope) like(l *snowsql.Like) expr {
	subject := s.implicit(s.expr(l.X), val.Text)
	tests := each(s.exprs(l.Patterns), func(pattern expr) string {
		if l.Op == "RLIKE" {
			return s.call("RLIKE", subject, pattern).sql
		}
		test := subject.sql + " " + l.Op + " " + s.implicit(pattern, val.Text).sql
		if l.Escape != nil {
			test += " ESCAPE " + s.implicit(s.expr(l.Escape), val.Text).sql
		}
		return test
	})
	if l.Quantifier == "ALL" {
		return predicate(strings.Join(tests, " AND "))
	}
	return predicate(strings.Join(tests, " OR "))
}

func (s *scope) caseExpr(c *snowsql.Case) expr {
	var conditions []string
	var results []expr
	for _, w := range c.Whens {
		if c.Operand == nil {
			conditions = append(conditions, s.condition(w.Cond))
		} else {
			conditions = append(conditions, s.compare(s.expr(c.Operand), "=", s.expr(w.Cond)).sql)
		}
		results = append(results, s.expr(w.Then))
	}
	if c.Else != nil {
		results = append(results, s.expr(c.Else))
	}
	return s.choose(conditions, results...)
}

// choose is CASE: a result for each condition, then perhaps one for ELSE.
func (t *translator) choose(conditions []string, results ...expr) expr {
	results = t.unify(results)
	sql := "CASE"
	for i, r := range results {
		if i < len(conditions) {
			sql += " WHEN " + conditions[i] + " THEN " + r.sql
		} else {
			sql += " ELSE " + r.sql
		}
	}
	return expr{sql: "(" + sql + " END)", typ: results[0].typ}
}

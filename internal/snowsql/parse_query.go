package snowsql

import "strings"

// queryTails are what may follow a query in parentheses within a larger query.
var queryTails = wordSet(") UNION INTERSECT EXCEPT MINUS ORDER LIMIT OFFSET FETCH")

// atParenQuery tells "((SELECT 1) UNION ...)" from "((SELECT 1) + 2)" and
// "((SELECT 1) a JOIN b)" by what follows each inner parenthesis, so that the
// parser never backtracks.
func (p *parser) atParenQuery() bool {
	for n := 0; n < maxDepth && p.ahead(n).key() == "("; n++ {
		inner := p.ahead(n + 1)
		if inner.key() == "SELECT" || inner.key() == "WITH" {
			return true
		}
		if inner.match == 0 || !queryTails[p.token(inner.match+1).key()] {
			break
		}
	}
	return false
}

func (p *parser) query() *Query {
	defer p.nest()()
	q := &Query{Pos: p.pos()}
	if p.accept("WITH") {
		q.Recursive = p.accept("RECURSIVE")
		q.With = list(p, p.cte)
	}
	q.Body = p.unions()
	q.OrderBy = p.orderBy()
	p.limits(q)
	if inner, ok := q.Body.(*Query); ok && q.With == nil && q.OrderBy == nil && q.Limit == nil && q.Offset == nil {
		return inner
	}
	return q
}

func (p *parser) cte() *CTE {
	c := &CTE{Pos: p.pos()}
	c.Name, c.Columns = p.ident(), p.optionalNames()
	p.expect("AS")
	c.Query = parenthesized(p, p.query)
	return c
}

func (p *parser) limits(q *Query) {
	if p.accept("LIMIT") && !p.accept("NULL") {
		q.Limit = p.count()
	}
	if p.accept("OFFSET") {
		q.Offset = p.count()
		p.acceptAny("ROW", "ROWS")
	}
	if q.Limit == nil && p.accept("FETCH") {
		p.acceptAny("FIRST", "NEXT")
		q.Limit = p.count()
		p.acceptAny("ROW", "ROWS")
		p.accept("ONLY")
	}
}

// count reads a number or a bind variable.
func (p *parser) count() Expr {
	if p.is("?") || p.is(":") {
		return p.bind()
	}
	t := p.expectKind(tokNumber, "a number")
	return &Literal{t.Pos, NumberLiteral, t.value}
}

// unions reads set operations. INTERSECT binds tighter than the others.
func (p *parser) unions() QueryBody {
	return p.setOps(func() QueryBody { return p.setOps(p.queryTerm, "INTERSECT") }, "UNION", "EXCEPT", "MINUS")
}

func (p *parser) setOps(operand func() QueryBody, ops ...string) QueryBody {
	left := operand()
	for {
		s := &SetOp{Pos: p.pos(), Left: left}
		switch s.Op = p.acceptAny(ops...); s.Op {
		case "":
			return left
		case "MINUS":
			s.Op = "EXCEPT"
		case "UNION":
			s.All = p.acceptAny("ALL", "DISTINCT") == "ALL"
			s.ByName = p.accept("BY NAME")
		}
		s.Right = operand()
		left = s
	}
}

func (p *parser) queryTerm() QueryBody {
	if p.is("(") {
		return parenthesized(p, p.query)
	}
	s := &Select{Pos: p.pos()}
	p.expect("SELECT")
	s.Distinct = p.acceptAny("DISTINCT", "ALL") == "DISTINCT"
	if p.ahead(1).kind == tokNumber && p.accept("TOP") {
		s.Top = p.count()
	}
	s.Items = []*SelectItem{p.selectItem()}
	for p.accept(",") && !p.is("FROM") { // Snowflake allows a trailing comma.
		s.Items = append(s.Items, p.selectItem())
	}
	if p.accept("FROM") {
		s.From = list(p, p.source)
	}
	s.Where = p.clause("WHERE")
	if p.accept("GROUP BY") {
		if s.GroupByAll = p.accept("ALL"); !s.GroupByAll {
			s.GroupBy = list(p, p.groupItem)
		}
	}
	s.Having = p.clause("HAVING")
	s.Qualify = p.clause("QUALIFY")
	return s
}

func (p *parser) selectItem() *SelectItem {
	item := &SelectItem{Pos: p.pos()}
	if p.atStar() {
		item.X = p.star()
		item.Text = p.textFrom(item.Pos)
		return item
	}
	item.X = p.expr()
	item.Text = p.textFrom(item.Pos)
	item.Alias = p.aliasName()
	return item
}

func (p *parser) aliasName() string {
	if t := p.peek(); p.accept("AS") || t.isIdent() && !notAlias[t.key()] {
		return p.ident()
	}
	return ""
}

func (p *parser) atStar() bool {
	n := 0
	for p.ahead(n).isIdent() && p.ahead(n+1).key() == "." {
		n += 2
	}
	return p.ahead(n).key() == "*"
}

func (p *parser) star() *Star {
	s := &Star{Pos: p.pos()}
	for !p.accept("*") {
		s.Table = append(s.Table, p.ident())
		p.expect(".")
	}
	if p.accept("EXCLUDE") {
		s.Exclude = oneOrParenList(p, p.ident)
	}
	if p.accept("RENAME") {
		s.Rename = oneOrParenList(p, func() *Rename {
			r := &Rename{Pos: p.pos()}
			r.From = p.ident()
			p.accept("AS")
			r.To = p.ident()
			return r
		})
	}
	return s
}

func oneOrParenList[T any](p *parser, item func() T) []T {
	if p.is("(") {
		return parenList(p, item)
	}
	return []T{item()}
}

func (p *parser) groupItem() Expr {
	pos := p.pos()
	opening := p.acceptAny("ROLLUP (", "CUBE (", "GROUPING SETS (")
	if opening == "" {
		return p.expr()
	}
	items := list(p, func() Expr {
		if pos := p.pos(); p.accept("( )") {
			return &Tuple{Pos: pos}
		}
		return p.expr()
	})
	p.expect(")")
	return &Grouping{pos, strings.TrimSuffix(opening, " ("), items}
}

func (p *parser) orderBy() []*OrderItem {
	if !p.accept("ORDER BY") {
		return nil
	}
	return list(p, p.orderItem)
}

func (p *parser) orderItem() *OrderItem {
	o := &OrderItem{Pos: p.pos()}
	o.X = p.expr()
	o.Desc = p.acceptAny("ASC", "DESC") == "DESC"
	if p.accept("NULLS") {
		o.Nulls = p.expect("FIRST", "LAST")
	}
	return o
}

func (p *parser) source() Source {
	defer p.nest()()
	left := p.sourceTerm()
	for {
		j := &Join{Pos: p.pos(), Left: left}
		j.Natural = p.accept("NATURAL")
		switch j.Kind = p.acceptAny("INNER", "CROSS", "LEFT", "RIGHT", "FULL"); j.Kind {
		case "":
			if !j.Natural && !p.is("JOIN") {
				return left
			}
			j.Kind = "INNER"
		case "LEFT", "RIGHT", "FULL":
			p.accept("OUTER")
		}
		p.expect("JOIN")
		j.Right = p.sourceTerm()
		if !j.Natural && j.Kind != "CROSS" {
			if j.On = p.clause("ON"); j.On == nil && p.accept("USING") {
				j.Using = parenList(p, p.ident)
			}
		}
		left = j
	}
}

func (p *parser) sourceTerm() Source {
	pos, lateral := p.pos(), p.accept("LATERAL")
	switch {
	case p.atParenQuery():
		return &QuerySource{pos, lateral, parenthesized(p, p.query), p.alias(), p.sample()}
	case p.accept("TABLE"):
		return &FuncSource{pos, lateral, parenthesized(p, p.tableFunction), p.alias()}
	case p.is("ERROR_TABLE ("):
		return &FuncSource{pos, lateral, p.tableFunction(), p.alias()}
	case lateral:
		return &FuncSource{pos, true, p.tableFunction(), p.alias()}
	case p.is("VALUES"):
		return &ValuesSource{pos, p.values(), p.alias()}
	case p.is("( VALUES"):
		return &ValuesSource{pos, parenthesized(p, p.values), p.alias()}
	case p.is("("):
		return parenthesized(p, p.source)
	case p.peek().kind == tokStage, p.peek().kind == tokString:
		s := &StageSource{Pos: pos, Stage: p.stage()}
		if p.is("(") {
			s.Options = parenList(p, p.namedArgument)
		}
		s.Alias = p.alias()
		return s
	}
	return &TableSource{pos, p.name(), p.alias(), p.sample()}
}

func (p *parser) tableFunction() *Call {
	n := p.plainName()
	last := len(n.Parts) - 1
	return p.call(&Call{Pos: n.Pos, Schema: n.Parts[:last], Name: n.Parts[last]})
}

func (p *parser) alias() Alias {
	a := Alias{Name: p.aliasName()}
	if a.Name != "" {
		a.Columns = p.optionalNames()
	}
	return a
}

func (p *parser) values() []*Tuple {
	p.expect("VALUES")
	return list(p, func() *Tuple {
		pos := p.pos()
		return &Tuple{pos, parenList(p, p.exprOrDefault)}
	})
}

func (p *parser) exprOrDefault() Expr {
	if pos := p.pos(); p.accept("DEFAULT") {
		return &Literal{Pos: pos, Kind: DefaultLiteral}
	}
	return p.expr()
}

func (p *parser) sample() *Sample {
	s := &Sample{Pos: p.pos()}
	if p.acceptAny("SAMPLE", "TABLESAMPLE") == "" {
		return nil
	}
	switch p.acceptAny("BERNOULLI", "ROW", "SYSTEM", "BLOCK") {
	case "BERNOULLI", "ROW":
		s.Method = "BERNOULLI"
	case "SYSTEM", "BLOCK":
		s.Method = "SYSTEM"
	}
	p.expect("(")
	s.Size, s.Rows = p.count(), p.accept("ROWS")
	p.expect(")")
	if p.acceptAny("SEED", "REPEATABLE") != "" {
		s.Seed = parenthesized(p, p.count)
	}
	return s
}

// stage reads a location, which is in single quotes if its path needs them.
func (p *parser) stage() *Stage {
	t := p.peek()
	text, ok := strings.CutPrefix(t.value, "@")
	if !ok || t.kind != tokStage && t.kind != tokString {
		p.expected("a stage, such as @name/path")
	}
	p.next()
	slash := indexOutsideQuotes(text, "/")
	s := &Stage{Pos: t.Pos, Path: strings.TrimLeft(text[slash:], "/")}
	if text = text[:slash]; text == "~" {
		return s
	}
	if i := indexOutsideQuotes(text, "%"); i < len(text) && (i == 0 || text[i-1] == '.') {
		s.Table, text = true, text[:i]+text[i+1:]
	}
	s.Name = p.nameWithin(t.Pos, text)
	return s
}

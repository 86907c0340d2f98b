package snowsql

import "strings"

// Operator precedence, loosest first.
const (
	precOr = iota + 1
	precAnd
	precNot
	precCompare
	precConcat
	precSum
	precProduct
	precSign
	precPostfix
)

var binaryPrec = map[string]int{
	"OR": precOr, "AND": precAnd, "||": precConcat,
	"=": precCompare, "<>": precCompare, "<": precCompare, "<=": precCompare, ">": precCompare, ">=": precCompare,
	"IS DISTINCT FROM": precCompare, "IS NOT DISTINCT FROM": precCompare,
	"+": precSum, "-": precSum, "*": precProduct, "/": precProduct, "%": precProduct,
}

var (
	predicates    = wordSet("IN BETWEEN LIKE ILIKE RLIKE REGEXP")
	intervalUnits = wordSet(`YEAR YEARS QUARTER QUARTERS MONTH MONTHS WEEK WEEKS DAY DAYS HOUR HOURS
		MINUTE MINUTES SECOND SECONDS MILLISECOND MILLISECONDS MICROSECOND MICROSECONDS NANOSECOND NANOSECONDS`)
	literalTypes = wordSet("DATE TIME TIMESTAMP TIMESTAMP_NTZ TIMESTAMP_LTZ TIMESTAMP_TZ")
	// niladic functions need no parentheses.
	niladic = wordSet("CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP CURRENT_USER LOCALTIME LOCALTIMESTAMP")
	// keywordFunctions are keywords that also name a function.
	keywordFunctions = wordSet("LIKE ILIKE RLIKE INSERT LEFT RIGHT")
)

func (p *parser) expr() Expr { return p.exprAt(precOr) }

// clause reads the expression after a keyword, or returns nil without one.
func (p *parser) clause(keyword string) Expr {
	if !p.accept(keyword) {
		return nil
	}
	return p.expr()
}

// exprAt reads an expression whose operators bind at least as tightly as prec.
func (p *parser) exprAt(prec int) Expr {
	defer p.nest()()
	x := p.prefixed()
	for {
		t := p.peek()
		switch op := t.key(); {
		case binaryPrec[op] >= prec:
			p.next()
			x = &Binary{t.Pos, op, x, p.exprAt(binaryPrec[op] + 1)}
		case prec > precCompare:
			return x
		case op == "IS":
			x = p.isTest(x)
		case predicates[op], op == "NOT" && predicates[p.ahead(1).key()]:
			x = p.predicate(x)
		default:
			return x
		}
	}
}

func (p *parser) prefixed() Expr {
	pos := p.pos()
	switch op := p.acceptAny("NOT", "-", "+"); op {
	case "":
		return p.postfixed(p.primary())
	case "NOT":
		return &Unary{pos, op, p.exprAt(precNot)}
	default:
		return &Unary{pos, op, p.exprAt(precSign)}
	}
}

func (p *parser) isTest(x Expr) Expr {
	pos := p.pos()
	if op := p.acceptAny("IS DISTINCT FROM", "IS NOT DISTINCT FROM"); op != "" {
		return &Binary{pos, op, x, p.exprAt(precConcat)}
	}
	p.expect("IS")
	not := p.accept("NOT")
	p.expect("NULL", "DISTINCT FROM")
	return &IsNull{pos, x, not}
}

func (p *parser) predicate(x Expr) Expr {
	pos, not := p.pos(), p.accept("NOT")
	op := p.next().value
	switch op {
	case "IN":
		if p.atParenQuery() {
			return &In{Pos: pos, X: x, Not: not, Query: parenthesized(p, p.query)}
		}
		return &In{Pos: pos, X: x, Not: not, List: parenList(p, p.expr)}
	case "BETWEEN":
		low := p.exprAt(precConcat)
		p.expect("AND")
		return &Between{pos, x, low, p.exprAt(precConcat), not}
	case "REGEXP", "RLIKE":
		return &Like{Pos: pos, Op: "RLIKE", Not: not, X: x, Patterns: []Expr{p.exprAt(precConcat)}}
	}
	like := &Like{Pos: pos, Op: op, Not: not, X: x, Quantifier: p.acceptAny("ANY", "ALL")}
	if like.Quantifier != "" {
		like.Patterns = parenList(p, p.expr)
	} else {
		like.Patterns = []Expr{p.exprAt(precConcat)}
	}
	if p.accept("ESCAPE") {
		like.Escape = p.stringLiteral()
	}
	return like
}

func (p *parser) stringLiteral() *Literal {
	pos := p.pos()
	return &Literal{pos, StringLiteral, p.str()}
}

func (p *parser) postfixed(x Expr) Expr {
	for {
		pos := p.pos()
		path, inPath := x.(*Path)
		var step *Step
		switch {
		case p.accept("::"):
			x = &Cast{Pos: pos, X: x, Type: p.typeName()}
			continue
		case p.accept(":"), inPath && p.accept("."):
			step = p.pathKey()
		case p.accept("["):
			step = &Step{Pos: pos, Index: p.expr()}
			p.expect("]")
			if key, ok := step.Index.(*Literal); ok && key.Kind == StringLiteral {
				step.Key, step.Index = key.Value, nil
			}
		default:
			return x
		}
		if !inPath {
			path = &Path{Pos: x.Position(), X: x}
		}
		path.Steps = append(path.Steps, step)
		x = path
	}
}

func (p *parser) pathKey() *Step {
	if p.peek().kind == tokQuoted {
		t := p.next()
		return &Step{Pos: t.Pos, Key: t.value}
	}
	t := p.expectKind(tokWord, "a field name")
	return &Step{Pos: t.Pos, Key: t.raw}
}

func (p *parser) typeName() *TypeName {
	t := &TypeName{Pos: p.pos(), Name: p.acceptAny("DOUBLE PRECISION", "CHAR VARYING", "CHARACTER VARYING", "NCHAR VARYING")}
	if t.Name == "" {
		if !p.peek().isIdent() {
			p.expected("a data type")
		}
		t.Name = p.expectKind(tokWord, "a data type").value
	}
	if p.is("(") {
		t.Args = parenList(p, func() string {
			if p.peek().kind == tokWord {
				return p.next().value
			}
			return p.expectKind(tokNumber, "a number").value
		})
	}
	if t.Name == "TIMESTAMP" {
		switch {
		case p.accept("WITH TIME ZONE"):
			t.Name += "_TZ"
		case p.accept("WITH LOCAL TIME ZONE"):
			t.Name += "_LTZ"
		case p.accept("WITHOUT TIME ZONE"):
			t.Name += "_NTZ"
		}
	}
	return t
}

func (p *parser) primary() Expr {
	switch t := p.peek(); t.kind {
	case tokNumber:
		return &Literal{t.Pos, NumberLiteral, p.next().value}
	case tokString:
		return p.stringLiteral()
	case tokBinary:
		return &Literal{t.Pos, BinaryLiteral, p.next().value}
	case tokPositional:
		return &Positional{Pos: t.Pos, Index: p.ordinal(p.next())}
	case tokWord:
		return p.worded()
	case tokQuoted:
		return p.reference()
	default:
		return p.bracketed()
	}
}

func (p *parser) bracketed() Expr {
	pos := p.pos()
	switch {
	case p.is("?"), p.is(":"):
		return p.bind()
	case p.atParenQuery():
		return &Subquery{pos, parenthesized(p, p.query)}
	case p.accept("["):
		return &Array{pos, listUntil(p, "]", p.expr)}
	case p.accept("{"):
		return &Object{pos, listUntil(p, "}", func() *Field {
			key := p.stringLiteral()
			p.expect(":")
			return &Field{key.Pos, key.Value, p.expr()}
		})}
	case !p.is("("):
		p.expected("an expression")
	}
	items := parenList(p, p.expr)
	if len(items) == 1 {
		return items[0]
	}
	return &Tuple{pos, items}
}

// worded reads an expression that begins with an unquoted word.
func (p *parser) worded() Expr {
	t, after := p.peek(), p.ahead(1)
	switch word := t.value; {
	case p.accept("NULL"):
		return &Literal{Pos: t.Pos}
	case word == "TRUE", word == "FALSE":
		return &Literal{t.Pos, BoolLiteral, p.next().value}
	case word == "CASE":
		return p.caseExpr()
	case word == "CAST", word == "TRY_CAST":
		return p.cast()
	case p.accept("EXISTS"):
		return &Exists{t.Pos, parenthesized(p, p.query)}
	case p.is("IDENTIFIER ("):
		n := p.name()
		if n.Bind != nil {
			return &BoundColumn{t.Pos, n.Bind}
		}
		return &ColumnRef{t.Pos, n.Parts, true, n.Parts[len(n.Parts)-1]}
	case word == "INTERVAL" && after.kind == tokString:
		p.next()
		text := p.str()
		if intervalUnits[p.peek().key()] {
			text += " " + p.next().value
		}
		return &Interval{t.Pos, text}
	case literalTypes[word] && after.kind == tokString:
		typ := p.typeName()
		return &Cast{Pos: t.Pos, X: p.stringLiteral(), Type: typ}
	case keywordFunctions[word] && after.key() == "(":
		return p.call(&Call{Pos: t.Pos, Name: p.next().value})
	case niladic[word] && after.key() != "(":
		return &Call{Pos: t.Pos, Name: p.next().value}
	case reserved[word], word == "WHEN":
		p.expected("an expression")
	}
	return p.reference()
}

func (p *parser) cast() Expr {
	t := p.next()
	p.expect("(")
	c := &Cast{Pos: t.Pos, X: p.expr(), Try: t.value == "TRY_CAST"}
	p.expect("AS")
	c.Type = p.typeName()
	p.expect(")")
	return c
}

func (p *parser) caseExpr() Expr {
	c := &Case{Pos: p.next().Pos}
	if !p.is("WHEN") {
		c.Operand = p.expr()
	}
	for len(c.Whens) == 0 || p.is("WHEN") {
		w := &When{Pos: p.pos()}
		p.expect("WHEN")
		w.Cond = p.expr()
		p.expect("THEN")
		w.Then = p.expr()
		c.Whens = append(c.Whens, w)
	}
	c.Else = p.clause("ELSE")
	p.expect("END")
	return c
}

// reference reads a dotted name: a column, t.$1, or a function and its call.
func (p *parser) reference() Expr {
	pos, last := p.pos(), p.peek()
	parts := []string{p.ident()}
	for p.accept(".") {
		if last = p.peek(); last.kind == tokPositional {
			return &Positional{pos, parts, p.ordinal(p.next())}
		}
		parts = append(parts, p.ident())
	}
	if p.is("(") {
		return p.call(&Call{Pos: pos, Schema: parts[:len(parts)-1], Name: last.value})
	}
	if last.kind == tokQuoted {
		return &ColumnRef{pos, parts, true, last.value}
	}
	return &ColumnRef{pos, parts, false, last.raw}
}

// call reads what follows a function's name.
func (p *parser) call(c *Call) *Call {
	p.expect("(")
	if c.Distinct = p.accept("DISTINCT"); !c.Distinct {
		p.accept("ALL")
	}
	for more := !p.is(")"); more; more = p.accept(",") {
		p.argument(c)
	}
	p.nullTreatment(c)
	p.expect(")")
	if p.accept("WITHIN GROUP") {
		p.expect("( ORDER BY")
		c.WithinGroup = list(p, p.orderItem)
		p.expect(")")
	}
	if p.is("FILTER ( WHERE") {
		panic(&Error{Pos: p.pos(), Message: ErrFilterClause.Error(), cause: ErrFilterClause})
	}
	p.nullTreatment(c)
	if p.accept("OVER") {
		c.Over = parenthesized(p, p.window)
	}
	return c
}

func (p *parser) nullTreatment(c *Call) {
	if phrase := p.acceptAny("IGNORE NULLS", "RESPECT NULLS"); phrase != "" {
		c.Nulls = strings.TrimSuffix(phrase, " NULLS")
	}
}

func (p *parser) argument(c *Call) {
	if c.Name == "EXTRACT" {
		c.Name = "DATE_PART"
	}
	switch first := len(c.Args) == 0; {
	case p.ahead(1).key() == "=>":
		c.Named = append(c.Named, p.namedArgument())
	case len(c.Named) > 0:
		p.expected("NAME => value, as arguments by position come first")
	case p.atStar():
		c.Args = append(c.Args, p.star())
	case first && c.Name == "POSITION":
		if c.Args = append(c.Args, p.exprAt(precConcat)); p.accept("IN") {
			c.Args = append(c.Args, p.expr())
		}
	default:
		if c.Args = append(c.Args, p.expr()); first && c.Name == "DATE_PART" && p.accept("FROM") {
			c.Args = append(c.Args, p.expr())
		}
	}
}

func (p *parser) namedArgument() *Field {
	t := p.expectKind(tokWord, "an argument's name")
	p.expect("=>")
	return &Field{t.Pos, t.value, p.expr()}
}

func (p *parser) window() *Window {
	w := &Window{Pos: p.pos()}
	if p.accept("PARTITION BY") {
		w.PartitionBy = list(p, p.expr)
	}
	w.OrderBy = p.orderBy()
	if !p.is("ROWS") && !p.is("RANGE") {
		return w
	}
	t := p.next()
	w.Frame = &Frame{Pos: t.Pos, Unit: t.value, End: &Bound{Pos: t.Pos, Kind: "CURRENT ROW"}}
	between := p.accept("BETWEEN")
	if w.Frame.Start = p.bound(); between {
		p.expect("AND")
		w.Frame.End = p.bound()
	}
	return w
}

func (p *parser) bound() *Bound {
	b := &Bound{Pos: p.pos()}
	if b.Kind = p.acceptAny("CURRENT ROW", "UNBOUNDED PRECEDING", "UNBOUNDED FOLLOWING"); b.Kind == "" {
		b.Amount = p.exprAt(precConcat)
		b.Kind = p.expect("PRECEDING", "FOLLOWING")
	}
	return b
}

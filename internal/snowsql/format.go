package snowsql

import (
	"fmt"
	"strconv"
	"strings"
)

// Format returns the canonical text of any node, on one line. Trees that differ
// only in spacing, comments, case, redundant parentheses or the synonyms noted
// on their types have the same text.
func Format(n Node) string {
	var w writer
	w.put(n)
	return w.String()
}

type writer struct{ strings.Builder }

// Wrappers that tell put how to write a value.
type (
	ident   string
	dotted  []string
	idents  []string
	operand struct { // in parentheses if it binds looser than prec
		x    Expr
		prec int
	}
)

// put writes strings as they are, and nodes and wrappers in canonical form.
func (w *writer) put(parts ...any) {
	for _, part := range parts {
		switch v := part.(type) {
		case string:
			w.WriteString(v)
		case ident:
			w.WriteString(FormatIdent(string(v)))
		case dotted:
			w.names(v, ".")
		case idents:
			w.names(v, ", ")
		case operand:
			paren := precedence(v.x) < v.prec
			w.putIf(paren, "(")
			w.put(v.x)
			w.putIf(paren, ")")
		case []any:
			w.put(v...)
		case Statement:
			w.statement(v)
		case Expr:
			w.expr(v)
		case Source:
			w.source(v)
		case Node:
			w.fragment(v)
		default:
			fmt.Fprint(w, v)
		}
	}
}

func (w *writer) putIf(cond bool, parts ...any) {
	if cond {
		w.put(parts...)
	}
}

func (w *writer) names(names []string, separator string) {
	for i, name := range names {
		w.putIf(i > 0, separator)
		w.put(ident(name))
	}
}

func (w *writer) optionalNames(names []string) { w.putIf(len(names) > 0, " (", idents(names), ")") }
func (w *writer) qualifier(names []string)     { w.putIf(len(names) > 0, dotted(names), ".") }
func (w *writer) clause(keyword string, x Expr) {
	w.putIf(x != nil, " ", keyword, " ", x)
}

func joined[T any](items []T, separator string) []any {
	var parts []any
	for i, item := range items {
		if i > 0 {
			parts = append(parts, separator)
		}
		parts = append(parts, item)
	}
	return parts
}

func commas[T any](items []T) []any { return joined(items, ", ") }

func when(cond bool, text string) string {
	if cond {
		return text
	}
	return ""
}

func precedence(x Expr) int {
	switch x := x.(type) {
	case *Binary:
		return binaryPrec[x.Op]
	case *Unary:
		if x.Op == "NOT" {
			return precNot
		}
		return precSign
	case *IsNull, *In, *Between, *Like:
		return precCompare
	}
	return precPostfix
}

func (w *writer) expr(x Expr) {
	switch x := x.(type) {
	case *Literal:
		w.literal(x)
	case *ColumnRef:
		w.put(dotted(x.Parts))
	case *Positional:
		w.qualifier(x.Table)
		w.put("$", strconv.Itoa(x.Index))
	case *Bind:
		w.put(":", x.Index)
	case *BoundColumn:
		w.put("IDENTIFIER(", x.Bind, ")")
	case *Star:
		w.qualifier(x.Table)
		w.put("*")
		w.putIf(len(x.Exclude) > 0, " EXCLUDE (", idents(x.Exclude), ")")
		w.putIf(len(x.Rename) > 0, " RENAME (", commas(x.Rename), ")")
	case *Path:
		w.path(x)
	case *Cast:
		w.putIf(x.Try, "TRY_CAST(", x.X, " AS ", x.Type, ")")
		w.putIf(!x.Try, operand{x.X, precPostfix}, "::", x.Type)
	case *Case:
		w.put("CASE")
		w.putIf(x.Operand != nil, " ", x.Operand)
		w.put(" ", joined(x.Whens, " "))
		w.clause("ELSE", x.Else)
		w.put(" END")
	case *Interval:
		w.put("INTERVAL ", QuoteString(x.Value))
	case *Array:
		w.put("[", commas(x.Items), "]")
	case *Object:
		w.put("{")
		for i, f := range x.Fields {
			w.put(when(i > 0, ", "), QuoteString(f.Name), ": ", f.Value)
		}
		w.put("}")
	case *Tuple:
		w.put("(", commas(x.Items), ")")
	case *Call:
		w.call(x)
	case *Subquery:
		w.put("(", x.Query, ")")
	case *Exists:
		w.put("EXISTS (", x.Query, ")")
	case *Grouping:
		w.put(x.Kind, " (", commas(x.Items), ")")
	default:
		w.operator(x)
	}
}

func (w *writer) literal(x *Literal) {
	switch x.Kind {
	case NullLiteral:
		w.put("NULL")
	case DefaultLiteral:
		w.put("DEFAULT")
	case StringLiteral:
		w.put(QuoteString(x.Value))
	case BinaryLiteral:
		w.put("X'", x.Value, "'")
	case BoolLiteral, NumberLiteral:
		w.put(x.Value)
	}
}

func (w *writer) operator(x Expr) {
	prec := precedence(x)
	switch x := x.(type) {
	case *Unary:
		w.putIf(x.Op == "NOT", "NOT ", operand{x.X, prec})
		w.putIf(x.Op != "NOT", x.Op, operand{x.X, precPostfix})
	case *Binary:
		w.put(operand{x.Left, prec}, " ", x.Op, " ", operand{x.Right, prec + 1})
	case *IsNull:
		w.put(operand{x.X, prec}, " IS", when(x.Not, " NOT"), " NULL")
	case *In:
		w.put(operand{x.X, prec}, when(x.Not, " NOT"), " IN (")
		if sub, ok := only(x.List).(*Subquery); ok {
			w.put(sub.Query)
		} else {
			w.put(commas(x.List))
		}
		w.putIf(x.Query != nil, x.Query)
		w.put(")")
	case *Between:
		w.put(operand{x.X, prec}, when(x.Not, " NOT"), " BETWEEN ", operand{x.Low, precConcat}, " AND ", operand{x.High, precConcat})
	case *Like:
		w.put(operand{x.X, prec}, when(x.Not, " NOT"), " ", x.Op, " ")
		w.putIf(x.Quantifier != "", x.Quantifier, " (", commas(x.Patterns), ")")
		w.putIf(x.Quantifier == "", operand{x.Patterns[0], precConcat})
		w.clause("ESCAPE", x.Escape)
	}
}

func only(list []Expr) Expr {
	if len(list) != 1 {
		return nil
	}
	return list[0]
}

func (w *writer) path(x *Path) {
	w.put(operand{x.X, precPostfix})
	for i, step := range x.Steps {
		switch {
		case step.Index != nil, !isWord(step.Key), len(step.Key) > maxNameChars:
			w.put(step)
		case i == 0:
			w.put(":", step.Key)
		default:
			w.put(".", step.Key)
		}
	}
}

func (w *writer) call(c *Call) {
	w.qualifier(c.Schema)
	if niladic[c.Name] || keywordFunctions[c.Name] && (len(c.Schema) == 0 || !reserved[c.Name]) {
		w.put(c.Name)
	} else {
		w.put(ident(c.Name))
	}
	args := commas(c.Args)
	if c.Name == "POSITION" && len(args) > 0 {
		args[0] = operand{c.Args[0], precConcat} // Else an IN here would read as POSITION(a IN b).
	}
	w.put("(", when(c.Distinct, "DISTINCT "), args, when(len(c.Args) > 0 && len(c.Named) > 0, ", "), commas(c.Named), ")")
	w.putIf(len(c.WithinGroup) > 0, " WITHIN GROUP (ORDER BY ", commas(c.WithinGroup), ")")
	w.putIf(c.Nulls != "", " ", c.Nulls, " NULLS")
	w.putIf(c.Over != nil, " OVER (", c.Over, ")")
}

// fragment writes a node that is neither statement, expression nor source.
func (w *writer) fragment(n Node) {
	switch n := n.(type) {
	case *Name:
		w.putIf(n.Bind != nil, "IDENTIFIER(", n.Bind, ")")
		w.put(dotted(n.Parts))
	case *TypeName:
		w.put(n.Name)
		w.putIf(len(n.Args) > 0, "(", strings.Join(n.Args, ","), ")")
	case *Step:
		w.putIf(n.Index != nil, "[", n.Index, "]")
		w.putIf(n.Index == nil, "[", QuoteString(n.Key), "]")
	case *Rename:
		w.put(ident(n.From), " AS ", ident(n.To))
	case *When:
		w.put("WHEN ", n.Cond, " THEN ", n.Then)
	case *Field:
		w.put(n.Name, " => ", n.Value)
	case *Window:
		w.putIf(len(n.PartitionBy) > 0, "PARTITION BY ", commas(n.PartitionBy))
		w.putIf(len(n.OrderBy) > 0, when(len(n.PartitionBy) > 0, " "), "ORDER BY ", commas(n.OrderBy))
		w.putIf(n.Frame != nil, when(len(n.PartitionBy)+len(n.OrderBy) > 0, " "), n.Frame)
	case *Frame:
		w.put(n.Unit, " BETWEEN ", n.Start, " AND ", n.End)
	case *Bound:
		w.putIf(n.Amount != nil, operand{n.Amount, precConcat}, " ")
		w.put(n.Kind)
	case *OrderItem:
		w.put(n.X, when(n.Desc, " DESC"), when(n.Nulls != "", " NULLS "), n.Nulls)
	default:
		w.queryFragment(n)
	}
}

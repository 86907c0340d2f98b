package snowsql

// Pos is a place in the source. Line and Column count from 1, Column in
// characters; Offset counts bytes from 0.
type Pos struct{ Offset, Line, Column int }

// Position makes every struct that embeds a Pos a [Node].
func (p Pos) Position() Pos { return p }

// Node is a pointer to any struct of the tree. An operator's position is that
// of its symbol; any other node's is that of its first token.
type Node interface{ Position() Pos }

// Expr is an expression. Parentheses leave no node.
type Expr interface {
	Node
	expr()
}

// LiteralKind tells what a [Literal] holds.
type LiteralKind uint8

// The kinds of literal, and what Literal.Value holds for each.
const (
	NullLiteral    LiteralKind = iota // empty
	BoolLiteral                       // TRUE or FALSE
	NumberLiteral                     // as written, unsigned: 1, .5, 1e-3
	StringLiteral                     // the text, escapes resolved
	BinaryLiteral                     // upper-case hex digits, from X'..'
	DefaultLiteral                    // empty; DEFAULT in VALUES or SET
)

// Literal is a constant. DATE '2024-01-01' and its like are read as a [Cast].
type Literal struct {
	Pos
	Kind  LiteralKind
	Value string
}

// ColumnRef is a column, perhaps qualified. METADATA$FILENAME is one too, as
// is the unit in DATEADD(day, ...).
type ColumnRef struct {
	Pos
	Parts  []string // the last is the column
	Quoted bool     // whether the last part was quoted
	Text   string   // the last part in the case it was written in
}

// Name returns the column's own name.
func (c *ColumnRef) Name() string { return c.Parts[len(c.Parts)-1] }

// Positional is $1 or t.$1.
type Positional struct {
	Pos
	Table []string
	Index int
}

// Bind is ? or :1. Each ? is numbered from 1 within its statement.
type Bind struct {
	Pos
	Index int
}

// BoundColumn is IDENTIFIER(?) used as a column. IDENTIFIER('text') is read as
// the [ColumnRef] it names.
type BoundColumn struct {
	Pos
	Bind *Bind
}

// Star is * or t.*, in a select list or as a function's argument.
type Star struct {
	Pos
	Table   []string
	Exclude []string
	Rename  []*Rename
}

// Rename is one "From AS To" of a [Star].
type Rename struct {
	Pos
	From, To string
}

// Path steps into a semi-structured value: X:a.b[0]["c"].
type Path struct {
	Pos
	X     Expr
	Steps []*Step
}

// Step is a key, with its case kept, or else a subscript. A subscript that is
// a string literal is read as a key.
type Step struct {
	Pos
	Key   string
	Index Expr // nil for a key
}

// TypeName is a data type as written; synonyms are not resolved.
type TypeName struct {
	Pos
	Name string   // NUMBER, DOUBLE PRECISION; TIMESTAMP WITH TIME ZONE is TIMESTAMP_TZ
	Args []string // numbers as written, or words as in VECTOR(INT, 3)
}

// Cast is X::Type, CAST(X AS Type) or TRY_CAST(X AS Type).
type Cast struct {
	Pos
	X    Expr
	Type *TypeName
	Try  bool
}

// Unary is NOT, - or +.
type Unary struct {
	Pos
	Op string
	X  Expr
}

// Binary is OR, AND, =, <> (also for !=), <, <=, >, >=, ||, +, -, *, /, %,
// IS DISTINCT FROM or IS NOT DISTINCT FROM.
type Binary struct {
	Pos
	Op          string
	Left, Right Expr
}

// IsNull is X IS [NOT] NULL.
type IsNull struct {
	Pos
	X   Expr
	Not bool
}

// In is X [NOT] IN a list or a subquery.
type In struct {
	Pos
	X     Expr
	Not   bool
	List  []Expr
	Query *Query
}

// Between is X [NOT] BETWEEN Low AND High.
type Between struct {
	Pos
	X, Low, High Expr
	Not          bool
}

// Like is a match against one pattern, or against several with ANY or ALL.
type Like struct {
	Pos
	Op         string // LIKE, ILIKE or RLIKE (also for REGEXP)
	Not        bool
	X          Expr
	Quantifier string // empty, ANY or ALL
	Patterns   []Expr // exactly one unless there is a Quantifier
	Escape     Expr
}

// Case is a CASE expression; Operand and Else may be nil.
type Case struct {
	Pos
	Operand Expr
	Whens   []*When
	Else    Expr
}

// When is one branch of a [Case].
type When struct {
	Pos
	Cond, Then Expr
}

// Interval is INTERVAL '1 day, 2 hours'. INTERVAL '1' DAY is read as '1 DAY'.
type Interval struct {
	Pos
	Value string
}

// Array is [a, b].
type Array struct {
	Pos
	Items []Expr
}

// Object is {'key': value}.
type Object struct {
	Pos
	Fields []*Field
}

// Field is a member of an [Object], or a named argument of a [Call].
type Field struct {
	Pos
	Name  string
	Value Expr
}

// Tuple is (a, b): beside IN, as a grouping set, or as a row of VALUES.
type Tuple struct {
	Pos
	Items []Expr
}

// Call is a function call. CURRENT_DATE without parentheses is one too;
// EXTRACT(p FROM x) is read as DATE_PART(p, x), and POSITION(a IN b) as
// POSITION(a, b).
type Call struct {
	Pos
	Schema      []string // what qualifies the name, if anything
	Name        string
	Distinct    bool
	Args        []Expr // COUNT(*) has one *Star
	Named       []*Field
	Nulls       string // empty, IGNORE or RESPECT
	WithinGroup []*OrderItem
	Over        *Window
}

// Window is what follows OVER.
type Window struct {
	Pos
	PartitionBy []Expr
	OrderBy     []*OrderItem
	Frame       *Frame
}

// Frame is a window's frame. One with no BETWEEN ends at CURRENT ROW.
type Frame struct {
	Pos
	Unit       string // ROWS or RANGE
	Start, End *Bound
}

// Bound is one end of a [Frame].
type Bound struct {
	Pos
	Kind   string // PRECEDING, FOLLOWING, CURRENT ROW, UNBOUNDED PRECEDING or UNBOUNDED FOLLOWING
	Amount Expr   // for the first two
}

// OrderItem is one key of an ORDER BY.
type OrderItem struct {
	Pos
	X     Expr
	Desc  bool
	Nulls string // empty, FIRST or LAST
}

// Subquery is a query used as a value.
type Subquery struct {
	Pos
	Query *Query
}

// Exists is EXISTS (Query).
type Exists struct {
	Pos
	Query *Query
}

// Grouping is ROLLUP, CUBE or GROUPING SETS in a GROUP BY.
type Grouping struct {
	Pos
	Kind  string
	Items []Expr // a *Tuple for a set of none or several
}

func (*Literal) expr()     {}
func (*ColumnRef) expr()   {}
func (*Positional) expr()  {}
func (*Bind) expr()        {}
func (*BoundColumn) expr() {}
func (*Star) expr()        {}
func (*Path) expr()        {}
func (*Cast) expr()        {}
func (*Unary) expr()       {}
func (*Binary) expr()      {}
func (*IsNull) expr()      {}
func (*In) expr()          {}
func (*Between) expr()     {}
func (*Like) expr()        {}
func (*Case) expr()        {}
func (*Interval) expr()    {}
func (*Array) expr()       {}
func (*Object) expr()      {}
func (*Tuple) expr()       {}
func (*Call) expr()        {}
func (*Subquery) expr()    {}
func (*Exists) expr()      {}
func (*Grouping) expr()    {}

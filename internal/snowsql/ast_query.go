package snowsql

// Name is the name of a table, schema, role or other object.
// IDENTIFIER('text') is read as the name it holds.
type Name struct {
	Pos
	Parts []string // outermost first; db..t has PUBLIC in the middle
	Bind  *Bind    // set instead of Parts for IDENTIFIER(?)
}

// Query is a whole query, as a statement or nested in one.
type Query struct {
	Pos
	With          []*CTE
	Recursive     bool
	Body          QueryBody
	OrderBy       []*OrderItem
	Limit, Offset Expr // FETCH is read as LIMIT, and LIMIT NULL as none
}

// QueryBody is a *Select, a *SetOp, or a *Query that stood in parentheses.
type QueryBody interface {
	Node
	queryBody()
}

// CTE is one entry of WITH.
type CTE struct {
	Pos
	Name    string
	Columns []string
	Query   *Query
}

// SetOp combines two queries.
type SetOp struct {
	Pos
	Op          string // UNION, INTERSECT or EXCEPT (also for MINUS)
	All, ByName bool
	Left, Right QueryBody
}

// Select is one SELECT block.
type Select struct {
	Pos
	Distinct   bool
	Top        Expr
	Items      []*SelectItem
	From       []Source // separated by commas; may be empty
	Where      Expr
	GroupBy    []Expr
	GroupByAll bool
	Having     Expr
	Qualify    Expr
}

// SelectItem is an expression or a *Star.
type SelectItem struct {
	Pos
	X     Expr
	Alias string
	Text  string // X as written, after which Snowflake names a column with no alias
}

// Source is something to select from: a *TableSource, *QuerySource,
// *FuncSource, *ValuesSource, *StageSource or *Join.
type Source interface {
	Node
	source()
}

// Alias names a source and perhaps its columns. The zero value is no alias.
type Alias struct {
	Name    string
	Columns []string
}

// TableSource is a table, view or CTE.
type TableSource struct {
	Pos
	Name   *Name
	Alias  Alias
	Sample *Sample
}

// QuerySource is a subquery in FROM.
type QuerySource struct {
	Pos
	Lateral bool
	Query   *Query
	Alias   Alias
	Sample  *Sample
}

// FuncSource is LATERAL fn(...) or TABLE(fn(...)).
type FuncSource struct {
	Pos
	Lateral bool
	Call    *Call
	Alias   Alias
}

// ValuesSource is VALUES (..), (..) in FROM.
type ValuesSource struct {
	Pos
	Rows  []*Tuple
	Alias Alias
}

// StageSource is @stage/path (FILE_FORMAT => ...).
type StageSource struct {
	Pos
	Stage   *Stage
	Options []*Field
	Alias   Alias
}

// Stage is @name/path, @%table/path or @~/path.
type Stage struct {
	Pos
	Name  *Name  // nil for the user's stage
	Table bool   // Name is a table's
	Path  string // with no leading slash
}

// Join joins two sources.
type Join struct {
	Pos
	Kind        string // INNER, LEFT, RIGHT, FULL or CROSS
	Natural     bool
	Left, Right Source
	On          Expr
	Using       []string
}

// Sample is SAMPLE or TABLESAMPLE.
type Sample struct {
	Pos
	Method string // empty, BERNOULLI (also for ROW) or SYSTEM (also for BLOCK)
	Size   Expr   // a percentage, unless Rows
	Rows   bool
	Seed   Expr
}

func (*Query) queryBody()  {}
func (*SetOp) queryBody()  {}
func (*Select) queryBody() {}

func (*TableSource) source()  {}
func (*QuerySource) source()  {}
func (*FuncSource) source()   {}
func (*ValuesSource) source() {}
func (*StageSource) source()  {}
func (*Join) source()         {}

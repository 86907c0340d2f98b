package snowsql

import (
	"slices"
	"strings"
)

// Obstacle is a construct that keeps a dynamic table from refreshing incrementally.
type Obstacle struct {
	Pos
	// Construct names what was found, such as "LIMIT", and Remedy says what to write instead.
	Construct, Remedy string
	// Forbidden is set if no dynamic table may contain it, whatever its refresh mode.
	Forbidden bool
}

// IncrementalObstacles lists, in source order, what in a dynamic table's query
// forces a full refresh or is not allowed at all. None means that the query can
// refresh incrementally. It judges the text alone: the queries of any views it
// reads, and the refresh modes of upstream dynamic tables, are the caller's to check.
func IncrementalObstacles(q *Query) []Obstacle {
	var f obstacleFinder
	f.search(q, false)
	slices.SortStableFunc(f.found, func(a, b Obstacle) int { return a.Offset - b.Offset })
	return f.found
}

// Recursion returns the UNION ALL by which the CTE reads itself, or nil if it does not.
func (c *CTE) Recursion() *SetOp {
	union, ok := c.Query.Body.(*SetOp)
	if !ok || union.Op != "UNION" || !union.All || !readsTable(union.Right, c.Name) || readsTable(union.Left, c.Name) {
		return nil
	}
	return union
}

// HasDerivedKey reports whether the query implies a unique key, by GROUP BY or by
// QUALIFY ROW_NUMBER() = 1. With one, a table that refreshes in full can be read incrementally.
func (q *Query) HasDerivedKey() bool {
	block, ok := q.Body.(*Select)
	if !ok || len(block.GroupBy) > 0 || block.GroupByAll {
		return ok
	}
	test, ok := block.Qualify.(*Binary)
	if !ok || test.Op != "=" || Format(test.Right) != "1" {
		return false
	}
	call, ok := test.Left.(*Call)
	return ok && call.Name == "ROW_NUMBER"
}

// ReadsClock reports whether the call gives the current date or time.
func (c *Call) ReadsClock() bool { return clockFunctions[c.Name] }

func readsTable(body QueryBody, name string) (reads bool) {
	Walk(body, func(n Node) bool {
		t, ok := n.(*TableSource)
		reads = reads || ok && slices.Equal(t.Name.Parts, []string{name})
		return !reads
	})
	return reads
}

type obstacleFinder struct{ found []Obstacle }

func (f *obstacleFinder) full(at Node, construct, remedy string) {
	f.found = append(f.found, Obstacle{Pos: at.Position(), Construct: construct, Remedy: remedy})
}

func (f *obstacleFinder) forbid(at Node, construct, remedy string) {
	f.found = append(f.found, Obstacle{at.Position(), construct, remedy, true})
}

// search looks through root. inFilter is set within WHERE, HAVING and QUALIFY,
// the only places where the current time may be read incrementally.
func (f *obstacleFinder) search(root Node, inFilter bool) {
	Walk(root, func(n Node) bool {
		switch n := n.(type) {
		case *Select:
			f.selectBlock(n)
			return false
		case *Call:
			f.call(n, inFilter)
		case Source:
			f.source(n)
		default:
			f.other(n)
		}
		return true
	})
}

const rankInstead = "filter with QUALIFY ROW_NUMBER() OVER (...) <= n"

func (f *obstacleFinder) selectBlock(s *Select) {
	if s.Top != nil {
		f.full(s.Top, "TOP", rankInstead)
	}
	Walk(s, func(n Node) bool {
		if n != Node(s) {
			f.search(n, n == Node(s.Where) || n == Node(s.Having) || n == Node(s.Qualify))
		}
		return n == Node(s)
	})
	f.flattenSequence(s)
}

func (f *obstacleFinder) other(n Node) {
	const subquery, joinInstead = "a subquery outside FROM", "join to it instead"
	switch n := n.(type) {
	case *Query:
		if n.Limit != nil {
			f.full(n.Limit, "LIMIT", rankInstead)
		}
	case *CTE:
		if n.Recursion() != nil {
			f.full(n, "a recursive CTE", "unroll it into a fixed number of joins")
		}
	case *SetOp:
		if n.Op != "UNION" {
			f.full(n, n.Op, "use a join, or a LEFT JOIN and IS NULL")
		}
	case *Grouping:
		f.full(n, n.Kind, "combine plain GROUP BY queries with UNION ALL")
	case *Subquery, *Exists:
		f.full(n, subquery, joinInstead)
	case *In:
		if n.Query != nil {
			f.full(n, subquery, joinInstead)
		}
	case *Sample:
		f.forbid(n, "SAMPLE", "filter on a hash of a key")
	}
}

func (f *obstacleFinder) source(s Source) {
	switch s := s.(type) {
	case *StageSource:
		f.forbid(s, "a stage as a source", "COPY it into a table first")
	case *QuerySource:
		if s.Lateral {
			f.full(s, "a lateral subquery", "use a plain join")
		}
	case *FuncSource:
		if s.Call.Name != "FLATTEN" {
			f.full(s, "the table function "+s.Call.Name, "load its rows into a table")
		}
	case *Join:
		if s.Kind != "INNER" && s.Kind != "CROSS" && s.On != nil && !onlyEqualities(s.On) {
			f.full(s, "an outer join on anything but equalities", "move the other conditions into a subquery on one side")
		}
	}
}

func onlyEqualities(e Expr) bool {
	b, ok := e.(*Binary)
	return ok && (b.Op == "=" || b.Op == "AND" && onlyEqualities(b.Left) && onlyEqualities(b.Right))
}

var (
	clockFunctions   = wordSet("CURRENT_TIMESTAMP CURRENT_DATE CURRENT_TIME LOCALTIMESTAMP LOCALTIME SYSDATE SYSTIMESTAMP GETDATE")
	randomFunctions  = wordSet("RANDOM UUID_STRING SEQ1 SEQ2 SEQ4 SEQ8")
	exactPercentiles = wordSet("MEDIAN PERCENTILE_CONT PERCENTILE_DISC")
	rankFunctions    = wordSet("RANK DENSE_RANK PERCENT_RANK")
)

func (f *obstacleFinder) call(c *Call, inFilter bool) {
	switch {
	case c.Name == "ANY_VALUE":
		f.forbid(c, c.Name, "use MIN, MAX, MIN_BY or MAX_BY")
	case c.Name == "CURRENT_USER":
		f.forbid(c, c.Name, "filter by user in a view over the dynamic table")
	case clockFunctions[c.Name] && !inFilter:
		f.full(c, c.Name+" outside a filter", "use a timestamp column of the source, or METADATA$ROW_LAST_COMMIT_TIME")
	case randomFunctions[c.Name] && (c.Name != "UUID_STRING" || len(c.Args) == 0):
		f.full(c, c.Name, "derive the value from the row, with a hash of its key")
	case exactPercentiles[c.Name]:
		f.full(c, c.Name, "use APPROX_PERCENTILE")
	case rankFunctions[c.Name] && c.Over != nil && slides(c.Over.Frame):
		f.full(c, c.Name+" over a sliding frame", "remove the frame")
	}
}

func slides(frame *Frame) bool {
	return frame != nil && (frame.Start.Amount != nil || frame.End != nil && frame.End.Amount != nil)
}

// flattenSequence finds the select list's uses of a FLATTEN's SEQ column, and of sequences.
func (f *obstacleFinder) flattenSequence(s *Select) {
	var flattens []string // by alias, which may be empty
	for _, source := range s.From {
		Walk(source, func(n Node) bool {
			if fn, ok := n.(*FuncSource); ok && fn.Call.Name == "FLATTEN" {
				flattens = append(flattens, fn.Alias.Name)
			}
			_, nested := n.(*Query)
			return !nested
		})
	}
	isFlatten := func(table []string) bool {
		return len(flattens) > 0 && (len(table) == 0 || slices.Contains(flattens, strings.Join(table, ".")))
	}
	const construct, remedy = "the SEQ column of FLATTEN", "name the other columns, and identify the row by a key of its own"
	for _, item := range s.Items {
		if star, ok := item.X.(*Star); ok && isFlatten(star.Table) && !slices.Contains(star.Exclude, "SEQ") {
			f.full(star, construct, remedy)
		}
		Walk(item, func(n Node) bool {
			if c, ok := n.(*ColumnRef); ok && c.Name() == "SEQ" && isFlatten(c.Parts[:len(c.Parts)-1]) {
				f.full(c, construct, remedy)
			} else if ok && c.Name() == "NEXTVAL" && len(c.Parts) > 1 {
				f.full(c, "a sequence", "derive the value from the row, with a hash of its key")
			}
			return true
		})
	}
}

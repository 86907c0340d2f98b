package snowsql

import "strings"

func (w *writer) query(q *Query) {
	w.putIf(len(q.With) > 0, "WITH ", when(q.Recursive, "RECURSIVE "), commas(q.With), " ")
	w.queryBody(q.Body)
	w.putIf(len(q.OrderBy) > 0, " ORDER BY ", commas(q.OrderBy))
	w.clause("LIMIT", q.Limit)
	w.putIf(q.Limit == nil && q.Offset != nil, " LIMIT NULL")
	w.clause("OFFSET", q.Offset)
}

func (w *writer) queryBody(b QueryBody) {
	_, nested := b.(*Query)
	w.put(when(nested, "("), b, when(nested, ")"))
}

func (w *writer) selectBlock(s *Select) {
	w.put("SELECT", when(s.Distinct, " DISTINCT"))
	w.clause("TOP", s.Top)
	w.put(" ", commas(s.Items))
	w.putIf(len(s.From) > 0, " FROM ", commas(s.From))
	w.clause("WHERE", s.Where)
	w.putIf(s.GroupByAll, " GROUP BY ALL")
	w.putIf(len(s.GroupBy) > 0, " GROUP BY ", commas(s.GroupBy))
	w.clause("HAVING", s.Having)
	w.clause("QUALIFY", s.Qualify)
}

func (w *writer) source(s Source) {
	switch s := s.(type) {
	case *TableSource:
		w.put(s.Name)
		w.alias(s.Alias)
		w.putIf(s.Sample != nil, " ", s.Sample)
	case *QuerySource:
		w.put(when(s.Lateral, "LATERAL "), "(", s.Query, ")")
		w.alias(s.Alias)
		w.putIf(s.Sample != nil, " ", s.Sample)
	case *FuncSource:
		w.put(when(s.Lateral, "LATERAL "), when(!s.Lateral, "TABLE("), s.Call, when(!s.Lateral, ")"))
		w.alias(s.Alias)
	case *ValuesSource:
		w.put("(VALUES ", commas(s.Rows), ")")
		w.alias(s.Alias)
	case *StageSource:
		w.put(s.Stage)
		w.putIf(len(s.Options) > 0, " (", commas(s.Options), ")")
		w.alias(s.Alias)
	case *Join:
		w.put(s.Left, when(s.Natural, " NATURAL"), " ", s.Kind, " JOIN ")
		w.sourceTerm(s.Right)
		w.clause("ON", s.On)
		w.putIf(len(s.Using) > 0, " USING (", idents(s.Using), ")")
	}
}

func (w *writer) sourceTerm(s Source) {
	_, nested := s.(*Join)
	w.put(when(nested, "("), s, when(nested, ")"))
}

func (w *writer) alias(a Alias) {
	w.putIf(a.Name != "", " AS ", ident(a.Name))
	w.optionalNames(a.Columns)
}

func (w *writer) stage(s *Stage) {
	var b writer
	b.put("@")
	if s.Name == nil {
		b.put("~")
	} else {
		last := len(s.Name.Parts) - 1
		b.qualifier(s.Name.Parts[:last])
		b.put(when(s.Table, "%"), ident(s.Name.Parts[last]))
	}
	b.putIf(s.Path != "", "/", s.Path)
	if strings.ContainsAny(s.Path, " \t\r\n,;()\"'") {
		w.put(QuoteString(b.String()))
	} else {
		w.put(b.String())
	}
}

func (w *writer) queryFragment(n Node) {
	switch n := n.(type) {
	case *Select:
		w.selectBlock(n)
	case *SetOp:
		w.queryBody(n.Left)
		w.put(" ", n.Op, when(n.All, " ALL"), when(n.ByName, " BY NAME"), " ")
		w.queryBody(n.Right)
	case *CTE:
		w.put(ident(n.Name))
		w.optionalNames(n.Columns)
		w.put(" AS (", n.Query, ")")
	case *SelectItem:
		w.put(n.X)
		w.alias(Alias{Name: n.Alias})
	case *Sample:
		w.put("SAMPLE ", n.Method, when(n.Method != "", " "), "(", n.Size, when(n.Rows, " ROWS"), ")")
		w.putIf(n.Seed != nil, " SEED (", n.Seed, ")")
	case *Stage:
		w.stage(n)
	default:
		w.statementFragment(n)
	}
}

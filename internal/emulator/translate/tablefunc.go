package translate

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/emulator/catalog"
	"github.com/sluice/sluice/internal/emulator/sqlerr"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
	"github.com/sluice/sluice/internal/snowsql"
)

const informationSchema = "INFORMATION_SCHEMA"

func (s *scope) tableFunction(src *snowsql.FuncSource) string {
	c := src.Call
	switch {
	case len(c.Schema) > 0 && c.Schema[len(c.Schema)-1] == informationSchema:
		path := must(s.View.Complete(snowsql.KindTable, append(slices.Clone(c.Schema), c.Name)))
		return s.addAs(src, s.metadata(path, s.constantArgs(c)), src.Alias)
	case len(c.Schema) > 0:
	case c.Name == "FLATTEN":
		first := len(s.columns)
		from := s.addAs(src, s.flatten(c), src.Alias)
		s.columns[first].refusal = sqlerr.NotEmulated("the SEQ column of FLATTEN")
		return "LATERAL " + from
	case c.Name == "ERROR_TABLE":
		return s.addAs(src, s.errorTable(c), src.Alias)
	case c.Name == "GENERATOR":
		rows := s.count(namedArgs(c, "ROWCOUNT")[0])
		return fmt.Sprintf("range(%d) AS %s", rows, s.newName("r"))
	case c.Name == "DATA_SOURCE" && s.inPipe:
		must(0, CheckDataSource(src))
		return s.addAs(src, relation{"SELECT unnest(string_split($1::VARCHAR, chr(10))) AS c0", []val.Column{{Name: "$1", Type: val.Variant.Type()}}}, src.Alias)
	}
	failAt(c, sqlerr.UnknownFunction, "Unknown table function %s", c.Name)
	return ""
}

// namedArgs returns a call's arguments in the order of names, nil where absent. The first is required.
func namedArgs(c *snowsql.Call, names ...string) []snowsql.Expr {
	needArgs(c, 0, len(names))
	args := make([]snowsql.Expr, len(names))
	copy(args, c.Args)
	for _, f := range c.Named {
		i := slices.Index(names, f.Name)
		if i < 0 || args[i] != nil {
			failAt(f, sqlerr.ArgumentCount, "invalid argument [%s] for function %s", f.Name, c.Name)
		}
		args[i] = f.Value
	}
	if args[0] == nil {
		failAt(c, sqlerr.ArgumentCount, "missing required argument [%s] for function %s", names[0], c.Name)
	}
	return args
}

func (s *scope) flatten(c *snowsql.Call) relation {
	no := literal(false, val.Boolean.Type())
	args := []expr{null, textLiteral(""), no, no, textLiteral("BOTH")}
	for i, e := range namedArgs(c, "INPUT", "PATH", "OUTER", "RECURSIVE", "MODE") {
		if e != nil {
			args[i] = s.expr(e)
		}
	}
	line := s.newName("f")
	field := func(n int, kind val.Kind) expr {
		return typed(fmt.Sprintf("nullif(split_part(%s, chr(9), %d), '')", line, n), kind.Type())
	}
	text := val.Text.Type()
	xs := []expr{
		literal(nil, val.Number.Type()), s.cast(field(1, val.Variant), text), s.cast(field(2, val.Variant), text),
		field(3, val.Number), field(4, val.Variant), s.coalesce(field(5, val.Variant), s.call("GET_PATH", args[0], args[1])),
	}
	r := relation{sql: fmt.Sprintf("SELECT %s FROM (SELECT unnest(string_split(%s, chr(10))) AS %s)", selectList(xs), s.call("$FLATTEN", args...).sql, line)}
	for i, name := range []string{"SEQ", "KEY", "PATH", "INDEX", "VALUE", "THIS"} {
		r.columns = append(r.columns, val.Column{Name: name, Type: xs[i].typ})
	}
	return r
}

func (s *scope) errorTable(c *snowsql.Call) relation {
	needArgs(c, 1, 1)
	name, ok := c.Args[0].(*snowsql.ColumnRef)
	if !ok {
		failAt(c, sqlerr.ArgumentTypes, "ERROR_TABLE takes the name of a table")
	}
	table := must(s.Find(snowsql.KindTable, &snowsql.Name{Parts: name.Parts}, "SELECT ERROR TABLE"))
	if !table.Is("ERROR_LOGGING") {
		failAt(c, sqlerr.NotFound, "Table '%s' has no error table. Run ALTER TABLE ... SET ERROR_LOGGING = TRUE.", table.Path)
	}
	s.plan.Varies = true
	return relation{fmt.Sprintf("SELECT c0, c1, c2, c3, c4 FROM %s WHERE table_id = %d", ErrorTable, table.ID), []val.Column{
		{Name: "TIMESTAMP", Type: val.LTZ.Type()}, {Name: "QUERY_ID", Type: val.Text.Type()}, {Name: "ERROR_CODE", Type: val.Number.Type()},
		{Name: "ERROR_METADATA", Type: val.Object.Type()}, {Name: "ERROR_DATA", Type: val.Object.Type()},
	}}
}

func (s *scope) constantArgs(c *snowsql.Call) map[string]val.Typed {
	needArgs(c, 0, 0)
	args := map[string]val.Typed{}
	for _, f := range c.Named {
		x := s.expr(f.Value)
		if !x.constant {
			failAt(f, sqlerr.ArgumentTypes, "argument %s must be a constant", f.Name)
		}
		args[f.Name] = val.Typed{Type: x.typ, Value: x.value}
	}
	return args
}

func (s *scope) metadata(path catalog.Path, args map[string]val.Typed) relation {
	must(s.View.Find(snowsql.KindDatabase, catalog.Path{path[0]}, "USAGE"))
	columns, rows, err := s.Metadata(s.View, path[0], path[2], args)
	if err != nil {
		fail(err)
	}
	s.plan.ReadsMetadata = true
	return s.constantRows(columns, rows)
}

// CheckDataSource refuses any source but TABLE(DATA_SOURCE(TYPE => 'STREAMING')).
func CheckDataSource(source snowsql.Source) error {
	if f, ok := source.(*snowsql.FuncSource); ok && f.Call.Name == "DATA_SOURCE" && len(f.Call.Named) == 1 && f.Call.Named[0].Name == "TYPE" {
		if l, ok := f.Call.Named[0].Value.(*snowsql.Literal); ok && (l.Value == "STREAMING" || l.Value == "streaming") {
			return nil
		}
	}
	return errNotStreaming
}

var errNotStreaming = sqlerr.NotEmulated("pipes that read anything but TABLE(DATA_SOURCE(TYPE => 'STREAMING'))")

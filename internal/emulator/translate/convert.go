package translate

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	"github.com/sluice/sluice/internal/emulator/sqlfunc"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
	"github.com/sluice/sluice/internal/snowsql"
)

// Type resolves a type as written.
func Type(name *snowsql.TypeName) (val.Type, error) {
	sizes := make([]int, len(name.Args))
	for i, arg := range name.Args {
		var err error
		if sizes[i], err = strconv.Atoi(arg); err != nil {
			return val.Type{}, sqlerr.NotEmulated("the data type %s", snowsql.Format(name))
		}
	}
	return val.NamedType(name.Name, sizes...)
}

func (s *scope) explicitCast(c *snowsql.Cast) expr {
	x, to := s.expr(c.X), must(Type(c.Type))
	if !c.Try || x.typ.Kind == val.Null {
		return s.cast(x, to)
	}
	if x.typ.Kind != val.Text && x.typ.Kind != to.Kind || to.Kind.IsJSON() {
		failAt(c, sqlerr.ArgumentTypes, "Function TRY_CAST cannot be used with arguments of types %s and %s", x.typ, to)
	}
	return s.callback(&sqlfunc.Call{Name: "$CAST", Result: to, Try: true}, x)
}

func (t *translator) cast(x expr, to val.Type) expr {
	from := x.typ
	switch {
	case from == to:
		return x
	case !val.Castable(from.Kind, to.Kind):
		fail(sqlerr.ArgumentTypes.Compilef("invalid type: %s cannot be converted to %s", from, to))
	case x.constant:
	case t.sameInStorage(from, to):
		return expr{sql: x.sql, typ: to}
	case from.Kind == val.Null,
		from.Kind == val.Number && to.Kind == val.Number && to.Scale >= from.Scale && to.Digits() >= from.Digits():
		return typed(x.sql, to)
	}
	return t.callback(&sqlfunc.Call{Name: "$CAST", Result: to}, x)
}

// sameInStorage reports whether a cast can neither fail nor change what DuckDB holds.
func (t *translator) sameInStorage(from, to val.Type) bool {
	switch {
	case from.Kind == val.Number:
		return to.Kind == val.Number && to.Scale == from.Scale && to.Precision >= from.Precision
	case to.Kind == val.Variant:
		return from.Kind.IsJSON()
	case to.Scale < from.Scale:
		return false
	case from.Kind == to.Kind:
		return to.Length >= from.Length
	case from.Kind == val.Date && to.Kind == val.NTZ:
		return true
	}
	return t.Zone == time.UTC && (from.Kind == val.NTZ && to.Kind == val.LTZ || from.Kind == val.LTZ && to.Kind == val.NTZ)
}

// implicit converts x to a kind, where Snowflake does so unasked.
func (t *translator) implicit(x expr, kind val.Kind) expr {
	from := x.typ.Kind
	if from == kind {
		return x
	}
	if from == val.Binary || from == val.Object || from == val.Array || kind == val.Binary && from == val.Text ||
		kind.IsJSON() && from != val.Variant && from != val.Null || kind.IsTemporal() && from.IsNumeric() || kind.IsNumeric() && from == val.Boolean {
		fail(sqlerr.ArgumentTypes.Compilef("Invalid argument type: %s was expected, and %s was given", kind, x.typ))
	}
	return t.cast(x, kind.Type())
}

// numeric converts x for arithmetic.
func (t *translator) numeric(x expr) expr {
	if x.typ.Kind == val.Null {
		return t.cast(x, val.NumberType(1, 0))
	}
	if x = t.numericText(x); x.typ.Kind.IsNumeric() {
		return x
	}
	return t.implicit(x, val.Float)
}

// numericText turns a string constant that spells a number into that number.
func (t *translator) numericText(x expr) expr {
	if text, ok := x.value.(string); ok {
		if d, ok := val.ParseDecimal(strings.TrimSpace(text)); ok {
			if typ, fits := d.Type(); fits {
				return literal(d, typ)
			}
		}
	}
	return x
}

func commonType(a, b val.Type) val.Type {
	common, ok := val.Common(a, b)
	if !ok {
		fail(sqlerr.ArgumentTypes.Compilef("Can not convert parameter of type [%s] into expected type [%s]", b, a))
	}
	return common
}

// unify converts expressions to the one type that suits them all.
func (t *translator) unify(xs []expr) []expr {
	if slices.ContainsFunc(xs, func(x expr) bool { return x.typ.Kind == val.Number }) {
		xs = each(xs, t.numericText)
	}
	var common val.Type
	for _, x := range xs {
		common = commonType(common, x.typ)
	}
	return each(xs, func(x expr) expr { return t.cast(x, common) })
}

// callback has DuckDB evaluate c through package sqlfunc, unless its value can be known now.
func (t *translator) callback(c *sqlfunc.Call, args ...expr) expr {
	c.Args, c.Zone = each(args, func(x expr) val.Type { return x.typ }), t.Zone
	if sqlfunc.Lookup(c.Name).Volatile {
		t.plan.Varies = true
		return typed(VolatileCallback+"("+strconv.Itoa(int(t.Calls.ID(c)))+")", c.Result)
	}
	if !slices.ContainsFunc(args, func(x expr) bool { return !x.constant }) {
		// An error waits for run time, since no row may ever reach this expression.
		if v, err := c.Eval(each(args, func(x expr) any { return x.value })); err == nil {
			return literal(v, c.Result)
		}
	}
	list := append([]string{strconv.Itoa(int(t.Calls.ID(c)))}, sqlOf(args)...)
	// DuckDB assumes that a callback cannot fail, and runs one that has a single
	// varying argument over a compressed column's whole dictionary, values that the
	// query has filtered out included. A second varying argument, ignored, stops that.
	if i := slices.IndexFunc(args, func(x expr) bool { return !x.constant }); i >= 0 && !strings.HasPrefix(args[i].sql, callbackPrefix) {
		list = append(list, "hash("+args[i].sql+")")
	}
	return expr{sql: Callback(c.Result) + "(" + commas(list) + ")", typ: c.Result}
}

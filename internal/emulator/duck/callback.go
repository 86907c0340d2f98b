//go:build cgo

package duck

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	"github.com/sluice/sluice/internal/emulator/sqlfunc"
	"github.com/sluice/sluice/internal/emulator/sqlvalue"
	"github.com/sluice/sluice/internal/emulator/translate"
)

// callback is a DuckDB function that evaluates any sqlfunc.Call of one result type.
type callback struct {
	calls  *sqlfunc.Registry
	config duckdb.ScalarFuncConfig
}

func (c *callback) Config() duckdb.ScalarFuncConfig { return c.config }

func (c *callback) Executor() duckdb.ScalarFuncExecutor {
	return duckdb.ScalarFuncExecutor{RowExecutor: c.evaluate}
}

func (c *callback) evaluate(stored []driver.Value) (result any, err error) {
	defer func() {
		if p := recover(); p != nil { // It cannot unwind through DuckDB.
			err = fmt.Errorf("panic: %v", p)
		}
		if err != nil {
			err = errors.New(sqlerr.Wrap(err))
		}
	}()
	call := c.calls.Call(stored[0].(int32))
	args := make([]any, len(call.Args))
	for i, t := range call.Args {
		args[i] = translate.FromStorage(coefficient(stored[i+1]), t, call.Zone)
	}
	v, err := call.Eval(args)
	if c.config.Volatile && err == nil {
		return sqlvalue.ToText(v, call.Result.Kind), nil
	}
	return translate.ToStorage(v, call.Result), err
}

func coefficient(v any) any {
	if d, ok := v.(duckdb.Decimal); ok {
		return d.Value
	}
	return v
}

func (e *Engine) registerCallbacks(ctx context.Context) error {
	conn, err := e.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	check := func(info duckdb.TypeInfo, failed error) duckdb.TypeInfo {
		err = errors.Join(err, failed)
		return info
	}
	register := func(name string, result duckdb.TypeInfo) {
		config := duckdb.ScalarFuncConfig{
			InputTypeInfos: []duckdb.TypeInfo{check(duckdb.NewTypeInfo(duckdb.TYPE_INTEGER))}, VariadicTypeInfo: check(duckdb.NewTypeInfo(duckdb.TYPE_ANY)),
			ResultTypeInfo: result, SpecialNullHandling: true, Volatile: name == translate.VolatileCallback,
		}
		if err == nil {
			err = duckdb.RegisterScalarUDF(conn, name, &callback{&e.calls, config})
		}
	}
	register(translate.VolatileCallback, check(duckdb.NewTypeInfo(duckdb.TYPE_VARCHAR)))
	for kind, stored := range map[sqlvalue.Kind]duckdb.Type{
		sqlvalue.Text: duckdb.TYPE_VARCHAR, sqlvalue.Float: duckdb.TYPE_DOUBLE, sqlvalue.Binary: duckdb.TYPE_BLOB,
		sqlvalue.Boolean: duckdb.TYPE_BOOLEAN, sqlvalue.NTZ: duckdb.TYPE_BIGINT, sqlvalue.TZ: duckdb.TYPE_HUGEINT,
	} {
		register(translate.Callback(kind.Type()), check(duckdb.NewTypeInfo(stored)))
	}
	for scale := range sqlvalue.MaxPrecision {
		name := translate.Callback(sqlvalue.NumberType(sqlvalue.MaxPrecision, scale))
		register(name, check(duckdb.NewDecimalInfo(sqlvalue.MaxPrecision, uint8(scale))))
	}
	return err
}

// fromDuckDB restates DuckDB's error as Snowflake's. DuckDB's messages about data quote it, so they are not passed on.
func fromDuckDB(err error) error {
	failed, ok := errors.AsType[*duckdb.Error](err)
	if !ok {
		return err
	}
	if ours, ok := sqlerr.Unwrap(failed.Msg); ok {
		return ours
	}
	summary, _, _ := strings.Cut(failed.Msg, "\n")
	switch {
	case strings.Contains(summary, "More than one row returned by a subquery"):
		return sqlerr.ManyRows.Errorf("Single-row subquery returns more than one row.")
	case failed.Type == duckdb.ErrorTypeOutOfRange, failed.Type == duckdb.ErrorTypeConversion:
		return sqlerr.OutOfRange.Errorf("Numeric value is out of range")
	case failed.Type == duckdb.ErrorTypeInvalidInput, failed.Type == duckdb.ErrorTypeSyntax:
		return sqlerr.BadArgument.Errorf("Invalid argument to a function or operator")
	case failed.Type == duckdb.ErrorTypeBinder, failed.Type == duckdb.ErrorTypeParser, failed.Type == duckdb.ErrorTypeNotImplemented:
		return sqlerr.NotEmulated("this form of statement (%s)", summary)
	}
	return errors.New(summary)
}

package translate

import (
	"encoding/hex"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/emulator/catalog"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
)

// How values lie in DuckDB. Every compiled expression has exactly its type's
// StorageType.
//
// DuckDB's own time types cannot hold an offset and convert among themselves in
// ways that Snowflake's do not, so times are microseconds since 1970. A
// TIMESTAMP_TZ has offsetBits more below those, for its offset in minutes. JSON
// is plain text, since DuckDB's JSON functions read fractions as doubles.
const (
	offsetBits = 12
	offsetBias = 1 << (offsetBits - 1)
)

// ErrorTable is where DuckDB keeps the rejected rows of all tables: the table's
// ID, then the columns of ERROR_TABLE.
const ErrorTable = "row_errors"

// StorageType returns the DuckDB type that holds t.
func StorageType(t val.Type) string {
	switch t.Kind {
	case val.Number:
		return fmt.Sprintf("DECIMAL(38,%d)", t.Scale)
	case val.Float:
		return "DOUBLE"
	case val.Binary:
		return "BLOB"
	case val.Boolean:
		return "BOOLEAN"
	case val.Date, val.Time, val.NTZ, val.LTZ:
		return "BIGINT"
	case val.TZ:
		return "HUGEINT"
	default:
		return "VARCHAR"
	}
}

// Callback names the function through which DuckDB evaluates a sqlfunc.Call of
// this result type. Its arguments are the call's ID, then the call's own.
func Callback(result val.Type) string {
	if result.Kind == val.Number {
		return callbackPrefix + "decimal_" + strconv.Itoa(result.Scale)
	}
	return callbackPrefix + strings.ToLower(StorageType(result))
}

// VolatileCallback is Callback for a call that DuckDB must make anew for each row. It returns text.
const VolatileCallback = callbackPrefix + "volatile"

const callbackPrefix = "call_"

// TableName is a table's name in DuckDB.
func TableName(o *catalog.Object) string { return "t" + strconv.FormatInt(o.ID, 10) }

// ColumnName is a column's name in DuckDB.
func ColumnName(c catalog.Column) string { return "c" + strconv.FormatInt(c.ID, 10) }

// SequenceName is the name in DuckDB of an AUTOINCREMENT column's counter, which starts at 0.
func SequenceName(c catalog.Column) string { return "s" + strconv.FormatInt(c.ID, 10) }

// ToStorage returns v as DuckDB's driver takes it. A NUMBER goes as its coefficient.
func ToStorage(v any, t val.Type) any {
	switch v := v.(type) {
	case val.Decimal:
		if v.Coef.IsInt64() {
			return v.Coef.Int64()
		}
		return v.Coef
	case val.JSON:
		return string(v)
	case time.Time:
		if t.Kind != val.TZ {
			return v.UnixMicro()
		}
		_, offset := v.Zone()
		n := big.NewInt(v.UnixMicro())
		return n.Add(n.Lsh(n, offsetBits), big.NewInt(int64(offset/60+offsetBias)))
	}
	return v
}

// FromStorage reverses ToStorage. A NUMBER must come as a *big.Int.
func FromStorage(stored any, t val.Type, zone *time.Location) any {
	switch v := stored.(type) {
	case *big.Int:
		if t.Kind == val.Number {
			return val.Decimal{Coef: v, Scale: t.Scale}
		}
		micros, minutes := new(big.Int).DivMod(v, big.NewInt(1<<offsetBits), new(big.Int))
		return time.UnixMicro(micros.Int64()).In(time.FixedZone("", int(minutes.Int64()-offsetBias)*60))
	case int64:
		if t.Kind != val.LTZ {
			zone = time.UTC
		}
		return time.UnixMicro(v).In(zone)
	case string:
		if t.Kind.IsJSON() {
			return val.JSON(v)
		}
	}
	return stored
}

// literalSQL writes a value of type t.
func literalSQL(v any, t val.Type) string {
	if d, ok := v.(val.Decimal); ok {
		v = d.String()
	}
	var text string
	switch v := ToStorage(v, t).(type) {
	case nil:
		text = "NULL"
	case []byte:
		text = "unhex('" + hex.EncodeToString(v) + "')"
	case string:
		if v = strings.ToValidUTF8(v, "\uFFFD"); strings.Contains(v, "\x00") {
			text = "decode(unhex('" + hex.EncodeToString([]byte(v)) + "'))"
		} else {
			text = "'" + strings.ReplaceAll(v, "'", "''") + "'"
		}
	default:
		text = fmt.Sprintf("'%v'", v)
	}
	return typed(text, t).sql
}

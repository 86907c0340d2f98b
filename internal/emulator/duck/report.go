//go:build cgo

package duck

import (
	"strings"
	"time"

	"github.com/sluice/sluice/internal/emulator/sqlapi"
	"github.com/sluice/sluice/internal/emulator/sqlvalue"
)

// report builds a result that comes from the catalog and not from a query.
type report struct{ *sqlapi.Result }

var reportTypes = map[string]sqlvalue.Type{
	"": sqlvalue.Text.Type(), "number": sqlvalue.Number.Type(), "ratio": sqlvalue.NumberType(38, 3),
	"time": {Kind: sqlvalue.LTZ, Scale: 6}, "object": sqlvalue.Object.Type(),
}

// newReport takes the columns separated by commas, each as name or name:type.
func newReport(columns string) report {
	r := report{&sqlapi.Result{Type: sqlapi.Command}}
	for column := range strings.SplitSeq(columns, ",") {
		name, typ, _ := strings.Cut(strings.TrimSpace(column), ":")
		r.Columns = append(r.Columns, sqlvalue.Column{Name: name, Type: reportTypes[typ]})
	}
	return r
}

// add appends a row, whose missing last values are NULL. So is the zero time.
func (r report) add(values ...any) {
	row := make([]any, len(r.Columns))
	for i, v := range values {
		switch typed := v.(type) {
		case int:
			v = sqlvalue.Int(typed)
		case int64:
			v = sqlvalue.Int(typed)
		case time.Time:
			if typed.IsZero() {
				v = nil
			}
		case object:
			v = typed.json()
		}
		row[i] = v
	}
	r.Rows = append(r.Rows, row)
}

// object becomes an OBJECT value.
type object map[string]any

func (o object) json() sqlvalue.JSON {
	j, err := sqlvalue.ParseJSON(encodeJSON(o))
	if err != nil {
		panic("duck: encoding/json wrote bad JSON: " + err.Error())
	}
	return j
}

func orNull[T comparable](v T) any {
	var zero T
	if v == zero {
		return nil
	}
	return v
}

func either[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

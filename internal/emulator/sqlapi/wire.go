package sqlapi

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	"github.com/sluice/sluice/internal/emulator/sqlvalue"
)

// offsetBias is added to a TIMESTAMP_TZ's offset in minutes, in both directions.
const offsetBias = 1440

func rowType(columns []sqlvalue.Column) []object {
	entries := make([]object, len(columns))
	for i, c := range columns {
		t := c.Type
		e := object{
			"name": c.Name, "type": strings.ToLower(t.Kind.WireName()), "nullable": !c.NotNull,
			"precision": nil, "scale": nil, "length": nil, "byteLength": nil,
		}
		switch {
		case t.Kind == sqlvalue.Number || t.Kind.IsTemporal() && t.Kind != sqlvalue.Date:
			e["precision"], e["scale"] = t.Precision, t.Scale
		case t.Kind == sqlvalue.Text || t.Kind == sqlvalue.Null:
			e["length"], e["byteLength"] = t.Length, min(t.Length*utf8.UTFMax, max(t.Length, sqlvalue.DefaultTextLength))
		case t.Kind == sqlvalue.Binary:
			e["length"], e["byteLength"] = t.Length, t.Length
		}
		entries[i] = e
	}
	return entries
}

// rowSet encodes a result's rows as lists of strings and nulls.
type rowSet struct {
	*Result
	goDriver bool
}

func (r rowSet) MarshalJSON() ([]byte, error) {
	out := []byte{'['}
	for i, row := range r.Rows {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, '[')
		for j, v := range row {
			if j > 0 {
				out = append(out, ',')
			}
			if v == nil {
				out = append(out, "null"...)
			} else {
				out = append(out, sqlvalue.JSONString(r.text(v, r.Columns[j].Type))...)
			}
		}
		out = append(out, ']')
	}
	return append(out, ']'), nil
}

func (r rowSet) text(v any, t sqlvalue.Type) string {
	switch v := v.(type) {
	case bool:
		if v {
			return "1"
		}
		return "0"
	case sqlvalue.JSON:
		return v.Indented()
	case time.Time:
		return r.timeText(v, t)
	}
	return sqlvalue.ToText(v, t.Kind)
}

func (r rowSet) timeText(v time.Time, t sqlvalue.Type) string {
	var text string
	switch {
	case t.Kind == sqlvalue.Date:
		return strconv.FormatInt(v.Unix()/(24*60*60), 10)
	case t.Scale == 0:
		text = strconv.FormatInt(v.Unix(), 10)
	case r.goDriver || v.Unix() >= 0:
		// gosnowflake adds the fraction to negative seconds; the others read one decimal number.
		text = fmt.Sprintf("%d.%s", v.Unix(), fmt.Sprintf("%09d", v.Nanosecond())[:t.Scale])
	default:
		text = sqlvalue.EpochSeconds(v).Round(t.Scale, sqlvalue.Floor).String()
	}
	if _, offset := v.Zone(); t.Kind == sqlvalue.TZ {
		text += " " + strconv.Itoa(offset/60+offsetBias)
	}
	return text
}

// binding is a bound value: a string, null, or for an array bind a list of those.
type binding struct {
	Type  string `json:"type"`
	Value any    `json:"value"`
}

func readBindings(bindings map[string]binding, zone *time.Location) ([][]sqlvalue.Typed, error) {
	rows := [][]sqlvalue.Typed{nil}
	for n := 1; n <= len(bindings); n++ {
		b, ok := bindings[strconv.Itoa(n)]
		if !ok {
			return nil, sqlerr.NotEmulated("named bind variables")
		}
		values, isArray := b.Value.([]any)
		if !isArray {
			values = []any{b.Value}
		}
		if n == 1 {
			rows = make([][]sqlvalue.Typed, len(values))
		}
		if len(values) != len(rows) || len(rows) == 0 {
			return nil, sqlerr.Unbound.Compilef("Array binds must have one length, and not be empty.")
		}
		for i, value := range values {
			typed, err := readBinding(b.Type, value, zone)
			if err != nil {
				return nil, sqlerr.Unbound.Compilef("Bind variable %d cannot be read as %s.", n, b.Type)
			}
			rows[i] = append(rows[i], typed)
		}
	}
	return rows, nil
}

func readBinding(wireType string, value any, zone *time.Location) (sqlvalue.Typed, error) {
	if value == nil {
		return sqlvalue.Typed{}, nil
	}
	text := fmt.Sprint(value)
	if d, ok := sqlvalue.ParseDecimal(text); ok && wireType == "FIXED" {
		t, _ := d.Type()
		d, err := d.Fit(t)
		return sqlvalue.Typed{Type: t, Value: d}, err
	}
	t, err := sqlvalue.NamedType(wireType)
	if err != nil {
		return sqlvalue.Typed{}, err
	}
	if t.Kind.IsTemporal() {
		value, err = readTime(text, t, zone)
	} else {
		value, err = sqlvalue.Cast(text, sqlvalue.Text, t, zone)
	}
	return sqlvalue.Typed{Type: t, Value: value}, err
}

func readTime(text string, t sqlvalue.Type, zone *time.Location) (any, error) {
	text, offset, zoned := strings.Cut(text, " ")
	unit := "e-9"
	if t.Kind == sqlvalue.Date {
		unit = "e-3"
	}
	seconds, ok := sqlvalue.ParseDecimal(text + unit)
	if !ok {
		return nil, strconv.ErrSyntax
	}
	utc, err := sqlvalue.Cast(seconds, sqlvalue.Number, sqlvalue.NTZ.Type(), zone)
	if err != nil {
		return nil, err
	}
	instant := utc.(time.Time)
	if zoned {
		minutes, err := strconv.Atoi(offset)
		if err != nil || minutes < 0 || minutes > 2*offsetBias {
			return nil, strconv.ErrSyntax
		}
		instant = instant.In(time.FixedZone("", (minutes-offsetBias)*60))
	}
	return sqlvalue.FitTime(instant, t, zone)
}

//go:build cgo

package duck

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/emulator/catalog"
	"github.com/sluice/sluice/internal/emulator/sqlvalue"
	"github.com/sluice/sluice/internal/emulator/store"
)

const (
	maxNewColumns = 100
	maxNameLength = 255
)

// evolution is how a table must change to take some rows.
type evolution struct {
	add     map[string]sqlvalue.Type
	omitted map[string]bool // NOT NULL columns that some row lacks
}

// evolvedLoader returns the pipe's loader, first changing its table to suit the
// rows if schema evolution applies.
func (t *tx) evolvedLoader(p store.Pipe, appends []store.Append, now time.Time, r reach) (*loader, error) {
	l, role, err := t.loaderFor(p, now)
	if err != nil || l.query != "" || !l.table.Is("ENABLE_SCHEMA_EVOLUTION") || !t.cat.As(role, "", "").Can("EVOLVE SCHEMA", l.table) {
		return l, err
	}
	switch change := l.evolution(appends); {
	case len(change.add)+len(change.omitted) == 0:
		return l, nil
	case r == rowsOnly:
		return nil, errMustEvolve
	default:
		if err := t.evolve(t.edit(l.table), change); err != nil {
			return nil, err
		}
	}
	l, _, err = t.loaderFor(p, now)
	return l, err
}

func (l *loader) evolution(appends []store.Append) evolution {
	change := evolution{map[string]sqlvalue.Type{}, map[string]bool{}}
	var parser sqlvalue.JSONParser
	given := make([]bool, len(l.columns))
	for _, a := range appends {
		for line := range a.Lines() {
			if row, err := parser.Parse(string(line)); err == nil && row.Kind() == sqlvalue.Object {
				clear(given)
				l.observe(row, given, change)
			}
		}
	}
	return change
}

func (l *loader) observe(row sqlvalue.JSON, given []bool, change evolution) {
	for key, field := range row.Members() {
		if i, ok := l.position(key); ok {
			given[i] = true
		} else if name := either(l.folded != nil, strings.ToUpper(key), key); l.table.Column(name) == nil {
			change.add[name] = widened(change.add[name], field)
		}
	}
	for i, c := range l.columns {
		if c.NotNull && !given[i] && l.defaults[i] == nil {
			change.omitted[c.Name] = true
		}
	}
}

// widened returns a type for a new column that holds what t does, and also field.
func widened(t sqlvalue.Type, field sqlvalue.JSON) sqlvalue.Type {
	own := field.Kind().Type()
	if d, ok := sqlvalue.ParseDecimal(string(field)); ok && own.Kind == sqlvalue.Number {
		own = sqlvalue.NumberType(sqlvalue.MaxPrecision, d.Scale)
	}
	switch {
	case own.Kind.IsJSON() || t.Kind.IsJSON():
		return sqlvalue.Variant.Type()
	case own.Kind == t.Kind, own.Kind == sqlvalue.Null, t.Kind == sqlvalue.Null, own.Kind.IsNumeric() && t.Kind.IsNumeric():
		common, _ := sqlvalue.Common(t, own)
		return common
	}
	return sqlvalue.Text.Type()
}

func (t *tx) evolve(table *catalog.Object, change evolution) error {
	if len(change.add) > maxNewColumns {
		return &store.Failure{
			Code:    "ERR_CHANNEL_SCHEMA_EVOLUTION_TOO_MANY_COLUMNS",
			Message: fmt.Sprintf("the rows have %d new columns, and at most %d can be added at a time", len(change.add), maxNewColumns),
		}
	}
	for name := range change.omitted {
		table.Column(name).NotNull = false
	}
	return forEach(slices.Sorted(maps.Keys(change.add)), func(name string) error {
		if name == "" || len([]rune(name)) > maxNameLength {
			return &store.Failure{Code: "ERR_CHANNEL_SCHEMA_EVOLUTION_INVALID_COLUMN_NAME", Message: "a key is empty, or too long to name a column"}
		}
		c := catalog.Column{ID: t.cat.NextID(), Name: name, Type: change.add[name]}
		if c.Type.Kind == sqlvalue.Null {
			c.Type = sqlvalue.Text.Type()
		}
		table.Columns = append(table.Columns, c)
		return t.addStoredColumn(table, c)
	})
}

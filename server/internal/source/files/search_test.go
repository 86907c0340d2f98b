package files

import (
	"context"
	"log/slog"
	"testing"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/row/schema"
	"github.com/sluice/sluice/internal/snowflake/warehouse"
)

// markedWarehouse describes every table as having the ids of rows and of dead letters.
type markedWarehouse struct{ Warehouse }

func (markedWarehouse) Describe(context.Context, schema.Name) (schema.Table, error) {
	return schema.Table{Columns: []schema.Column{{Name: schema.RowID}, {Name: "ID"}}}, nil
}

// Snowflake gives the same error for an object that is missing and for one that the role may not read.
func TestATableThatIsDescribedButNotFoundByAQueryIsLeftOut(t *testing.T) {
	cfg := config.Default()
	cfg.Snowflake.Database, cfg.Snowflake.Schema, cfg.Streams = "D", "S", map[string]config.Stream{"t": {DeadLetterTable: "LETTERS"}}
	leftOut := 0
	tables := streamTables{name: "t", config: cfg, warehouse: markedWarehouse{}, logger: slog.New(slog.DiscardHandler), onLeftOut: func() { leftOut++ }}
	searched, err := tables.search(t.Context(), tableSearch{}, func(context.Context, warehouse.MarkSearch, string) error { return warehouse.ErrNotFound })
	if err != nil || len(searched) > 0 || leftOut != 2 {
		t.Errorf("searched %v and left out %d, with the error %v; want the table and its letters left out", searched, leftOut, err)
	}
}

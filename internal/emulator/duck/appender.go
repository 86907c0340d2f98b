//go:build cgo

package duck

import (
	"database/sql/driver"
	"fmt"

	"github.com/duckdb/duckdb-go/v2"
)

// appender adds rows to a DuckDB table within a transaction. It opens at its
// first row, and must be closed before the transaction ends.
type appender struct {
	t     *tx
	table string
	open  *duckdb.Appender
}

func (a *appender) add(row ...driver.Value) error {
	if a.open == nil {
		// The appender outlives this call, but not the connection, which t holds.
		err := a.t.conn.Raw(func(conn any) (err error) {
			a.open, err = duckdb.NewAppenderFromConn(conn.(driver.Conn), "", a.table)
			return err
		})
		if err != nil {
			return fmt.Errorf("append to %s: %w", a.table, err)
		}
	}
	return a.open.AppendRow(row...)
}

func (a *appender) close() error {
	if a.open == nil {
		return nil
	}
	return a.open.Close()
}

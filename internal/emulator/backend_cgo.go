//go:build cgo

package emulator

import (
	"log/slog"

	"github.com/sluice/sluice/internal/emulator/credentials"
	"github.com/sluice/sluice/internal/emulator/duck"
	"github.com/sluice/sluice/internal/emulator/sqlapi"
)

// errNoBackend is set only in a build without cgo.
var errNoBackend error

func openBackend(dir string, account *credentials.Account, log *slog.Logger) (backend, error) {
	engine, err := duck.Open(duck.Options{Dir: dir, Account: account, Database: databaseName, Warehouse: warehouseName, Logger: log})
	if err != nil {
		return backend{}, err
	}
	sql := sqlapi.New(sqlapi.Options{Engine: engine, Account: account})
	return backend{store: engine, sql: sql, stopSQL: sql.Close, close: engine.Close}, nil
}

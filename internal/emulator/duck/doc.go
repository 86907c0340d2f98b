// Package duck is the local Snowflake's warehouse, on DuckDB. Its Engine runs
// SQL for package sqlapi, stores streamed rows for package store, and refreshes
// dynamic tables. It needs cgo.
//
// Everything lives in one DuckDB file, and every change is one transaction
// there: a statement with its catalog entry, or rows with their offset token.
// What has been answered therefore survives the process being killed. DuckDB
// is locked out of the network and of all other files.
package duck

//go:build !cgo

package emulator

import "errors"

var (
	errNoBackend = errors.New("emulator: this build has no DuckDB, which the local Snowflake needs; " +
		"use the full release archive, or install a C compiler and build with CGO_ENABLED=1")
	openBackend backendOpener
)

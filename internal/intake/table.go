package intake

import "time"

// TableIdentity tells a stream's table from an earlier one of the same name.
type TableIdentity struct {
	// Created is when the table was made. It is zero if there is none. For a stream with routes it is when one of
	// its tables was last found to be dropped or replaced, or else the start of 1970.
	Created time.Time `json:"created,omitzero"`
	// HadRows says that the stream has committed rows, to this table or an earlier one.
	HadRows bool `json:"had_rows"`
}

// FileDigestDigits is the length of what stands for a file in the marks of its rows.
const FileDigestDigits = 6

// A RowSearch asks which rows of some files a stream's tables have. With no Files it asks only for the result.
type RowSearch struct {
	// Files holds the digests that begin the files' marks.
	Files []string `json:"files,omitempty"`
	// All asks for every row, and not only for those of files whose loads the log may have forgotten. It needs routes.
	All bool `json:"all,omitempty"`
}

// A FoundID is the _SLUICE_ROW of a row, or the id of a dead letter, that a RowSearch has found.
type FoundID struct {
	ID string `json:"id"`
	// Copies is the table that has the row, if the stream has routes.
	Copies string `json:"copies,omitempty"`
}

// A RowSearchResult ends a RowSearch.
type RowSearchResult struct {
	// ForgottenUntil is when the tables were last found to have rows of files that the log had forgotten, in
	// microseconds since 1970. It is 0 if they never were.
	ForgottenUntil int64 `json:"forgotten_until"`
	// Routed says that the stream has routes.
	Routed bool `json:"routed"`
	// FormerNames has the stream's earlier names. A file's rows may be marked with its digest under any of them.
	FormerNames []string `json:"former_names,omitempty"`
}

// Package store is the seam between the emulator's Snowpipe Streaming API and
// whatever holds its tables. The API decides when appends commit; a Store decides
// what their rows become, and keeps each channel's offset token in the same
// transaction as those rows.
//
// Memory is a pure-Go Store for simulations.
package store

import (
	"bytes"
	"errors"
	"iter"
	"strings"
	"time"
)

// MaxPipesPerTable is Snowflake's limit on streaming pipes, the default pipe included.
const MaxPipesPerTable = 10

const defaultPipeSuffix = "-STREAMING"

var (
	// ErrNotFound means that an object is missing, replaced or not granted.
	// Snowflake does not tell those apart.
	ErrNotFound = errors.New("does not exist or is not authorized")
	// ErrTooManyPipes means that the table already has MaxPipesPerTable pipes.
	ErrTooManyPipes = errors.New("the table already has 10 streaming pipes")
)

// Store holds pipes, their channels and the tables behind them. Its methods may be
// called concurrently, but never concurrently for one channel. Those that take a
// Pipe return ErrNotFound once no pipe has its ID.
type Store interface {
	// FindPipe returns the pipe if role may stream through it: USAGE on the database
	// and schema, INSERT on the table and, for a custom pipe, OPERATE. A default pipe
	// exists only after a call with create set. FindPipe runs on every request, so it
	// should not wait for a commit or a query.
	FindPipe(name Name, role string, create bool) (Pipe, error)

	// Channels returns every channel saved under the pipe.
	Channels(p Pipe) ([]Channel, error)

	// SaveChannel creates or replaces the channel's state.
	SaveChannel(p Pipe, c Channel) error

	// DropChannel erases the channel. A missing one is not an error.
	DropChannel(p Pipe, name string) error

	// Commit loads the appends in order, calls c.Record for each, saves c and returns
	// it, all in one transaction. A bad row is counted and, if the table logs errors,
	// kept in its error table; it never fails the call. After an error nothing has
	// changed. A *Failure invalidates the channel under its code.
	Commit(p Pipe, c Channel, appends []Append, now time.Time) (Channel, error)
}

// Name is a full object name, each part as stored.
type Name struct {
	Database, Schema, Object string
}

func (n Name) String() string { return n.Database + "." + n.Schema + "." + n.Object }

// DefaultPipe returns the name of the default pipe of table n.
func (n Name) DefaultPipe() Name {
	n.Object += defaultPipeSuffix
	return n
}

// DefaultPipeTable returns the table whose default pipe is named n, if n is such a name.
func (n Name) DefaultPipeTable() (Name, bool) {
	var ok bool
	n.Object, ok = strings.CutSuffix(n.Object, defaultPipeSuffix)
	return n, ok
}

// Pipe identifies one life of a pipe.
type Pipe struct {
	Name Name
	// ID is never reused. It changes when the pipe or its table is dropped, replaced
	// or renamed, which loses the channels, and survives TRUNCATE and column changes.
	ID int64
}

// Channel is the durable state of a channel. A Store may keep it as JSON.
type Channel struct {
	Name       string    `json:"name"`
	CreatedOn  time.Time `json:"created_on"`
	LastActive time.Time `json:"last_active"`
	// Opens is the client sequencer: each open raises it and so fences earlier writers.
	Opens int64 `json:"opens"`
	// OffsetToken is the last committed one, or empty if there is none.
	OffsetToken string `json:"offset_token"`

	RowsParsed   int64 `json:"rows_parsed"`
	RowsInserted int64 `json:"rows_inserted"`
	RowErrors    int64 `json:"row_errors"`

	LastErrorOffset  string    `json:"last_error_offset"`
	LastErrorMessage string    `json:"last_error_message"`
	LastErrorAt      time.Time `json:"last_error_at"`
}

// Append is the uncompressed body of one append request, with its offset tokens.
// Either token may be empty.
type Append struct {
	StartToken, EndToken string
	Data                 []byte
}

// Lines yields each row without its line ending. Blank lines are not rows.
func (a Append) Lines() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for line := range bytes.Lines(a.Data) {
			line = bytes.TrimRight(line, "\r\n")
			if len(bytes.TrimLeft(line, " \t")) > 0 && !yield(line) {
				return
			}
		}
	}
}

// Outcome is what became of the rows of one append.
type Outcome struct {
	Inserted, Rejected int64
	// LastError describes the last rejected row, without quoting its values.
	LastError string
}

// Record advances the channel's offset token and counters past a loaded append.
func (c *Channel) Record(a Append, o Outcome, now time.Time) {
	c.LastActive = now
	c.RowsParsed += o.Inserted + o.Rejected
	c.RowsInserted += o.Inserted
	c.RowErrors += o.Rejected
	if a.EndToken != "" {
		c.OffsetToken = a.EndToken
	}
	if o.Rejected > 0 {
		c.LastErrorOffset, c.LastErrorMessage, c.LastErrorAt = a.EndToken, o.LastError, now
	}
}

// Failure is a commit error that Snowflake reports as the channel's status, such as
// a failed schema evolution.
type Failure struct {
	// Code becomes the channel_status_code.
	Code    string
	Message string
}

func (f *Failure) Error() string { return f.Code + ": " + f.Message }

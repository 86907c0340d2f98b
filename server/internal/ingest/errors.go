package ingest

import (
	"fmt"
	"time"
)

// Class sorts refusals by what the caller should do. Ways in map it to a status.
type Class uint8

// Every class but Unavailable means that this attempt stored nothing.
const (
	Invalid     Class = iota + 1 // the request is unreadable
	NotFound                     // no such stream, channel or letter
	Conflict                     // a sequence, key or generation rule was broken
	TooLarge                     // the batch can never fit
	Unsupported                  // the format is not taken
	Rejected                     // a bad row under reject_batch
	Exhausted                    // a limit is reached; retry later
	Unavailable                  // the outcome is unknown; resend unchanged
)

// Error is a refusal. Its message names the cause and the remedy. Methods of
// this package return one of these, or the error of their context.
type Error struct {
	Class   Class
	Code    string
	Message string
	// RetryAfter is set for Exhausted and Unavailable.
	RetryAfter time.Duration
	// LastSequence is set for the sequence conflicts.
	LastSequence *uint64
	// Errors is set for Rejected.
	Errors []RowError
	// Elsewhere is set if the shard is another node's.
	Elsewhere *Route
}

func (e *Error) Error() string { return e.Code + ": " + e.Message }

// Retryable reports whether the same request may succeed later.
func (e *Error) Retryable() bool { return e.Class == Exhausted || e.Class == Unavailable }

func refuse(class Class, code, message string, args ...any) *Error {
	e := &Error{Class: class, Code: code, Message: fmt.Sprintf(message, args...)}
	if e.Retryable() {
		e.RetryAfter = time.Second
	}
	return e
}

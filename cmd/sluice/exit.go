package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
)

const (
	exitOK      = 0
	exitFailure = 1
	// exitPartial means that the command ran to its end but some of its input
	// was refused. A mistake on the command line is a failure, not this.
	exitPartial = 2
)

type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string {
	if e.err == nil {
		return ""
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

// withExit makes the process end with code. A nil err prints nothing more.
func withExit(code int, err error) error { return exitError{code, err} }

type remedyError struct {
	error
	remedy string
}

func (e remedyError) Unwrap() error { return e.error }

// withRemedy adds what to do about err, which is printed below it.
func withRemedy(err error, remedy string) error { return remedyError{err, remedy} }

// report prints err for a person and returns the exit code.
func report(w io.Writer, err error) int {
	if err == nil {
		return exitOK
	}
	message := strings.TrimSpace(err.Error())
	if errors.Is(err, context.Canceled) {
		message = strings.Replace(message, context.Canceled.Error(), "interrupted", 1)
	}
	if message != "" {
		fmt.Fprintln(w, "sluice:", message)
	}
	if e, ok := errors.AsType[remedyError](err); ok {
		fmt.Fprintln(w, e.remedy)
	}
	if e, ok := errors.AsType[exitError](err); ok {
		return e.code
	}
	return exitFailure
}

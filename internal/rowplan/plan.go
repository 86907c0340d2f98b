package rowplan

import (
	"errors"

	"github.com/sluice/sluice/internal/schema"
)

// Plan is a table and a stream's settings, compiled. It is immutable.
type Plan struct{}

// Compile makes the Plan for a table.
func Compile(schema.Table, Options) (*Plan, error) { return &Plan{}, nil }

// Runner holds reusable scratch space.
type Runner struct{}

// Run turns a batch into lines.
func (r *Runner) Run(*Plan, Batch, Output) (Counts, error) { return Counts{}, errors.ErrUnsupported }

// Discover finds the changes that a batch needs.
func (r *Runner) Discover(*Plan, Batch) (Changes, error) { return Changes{}, errors.ErrUnsupported }

package api

import (
	"context"

	"github.com/sluice/sluice/server/internal/ingest"
)

// Gateway is all that the API asks of the rest of the server. Its methods have
// the contracts of their namesakes on ingest.Gateway. It is an interface so
// that a node can answer for streams that another node owns.
type Gateway interface {
	Settings(stream string) (ingest.StreamSettings, error)
	Append(context.Context, ingest.Batch) (ingest.Result, error)
	AwaitCommit(context.Context, ingest.Result) bool
	Open(context.Context, ingest.OpenRequest) (Session, Opened, error)

	Producer(ctx context.Context, stream, producer string) (ingest.ProducerStatus, error)
	Stream(ctx context.Context, stream string) (ingest.StreamStatus, error)
	Streams(context.Context) []ingest.StreamStatus
	Ready() error

	Operator
}

// Operator is the part of a Gateway behind the admin routes.
type Operator interface {
	Pause(ctx context.Context, stream string, hold ingest.Hold) error
	Resume(ctx context.Context, stream string, hold ingest.Hold) error
	ResetProducer(ctx context.Context, stream, producer string) error
	ResolveChannel(ctx context.Context, stream, channel string, how ingest.Resolution) (ingest.Resolved, error)
	LetterGroups(ctx context.Context, stream string) ([]ingest.LetterGroup, error)
	Letters(ctx context.Context, stream string, filter ingest.LetterFilter, yield func(ingest.Letter) error) error
	Replay(ctx context.Context, stream string, filter ingest.LetterFilter) (ingest.Replayed, error)
	Purge(ctx context.Context, stream string, filter ingest.LetterFilter) (ingest.Replayed, error)
}

// Opened is what a producer learns when its Session starts.
type Opened struct {
	Generation uint64
	Status     ingest.ProducerStatus
	Schema     []ingest.ColumnStatus
}

// Session has the contract of ingest.Session.
type Session interface {
	Send(context.Context, ingest.Batch) Receipt
	Committed() (sequence uint64, offsetToken string)
	Changed() <-chan struct{}
	Err() error
	Hurry()
	Close(ctx context.Context, release bool) error
}

// Receipt has the contract of ingest.Receipt.
type Receipt interface {
	Wait(context.Context) (ingest.Result, error)
	Ready() bool
}

package channels

import (
	"cmp"
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"time"
)

// Account says how to reach Snowflake. Set either PrivateKey or Token.
type Account struct {
	// Name is the account identifier, such as myorg-myacct.
	Name string
	// URL replaces https://NAME.snowflakecomputing.com, as PrivateLink needs.
	// Plain http is allowed only to loopback.
	URL string
	// User is the login name that PrivateKey belongs to.
	User string
	// Role replaces the user's default role under a key pair. A token carries
	// its own role.
	Role string
	// PrivateKey selects key-pair authentication.
	PrivateKey *rsa.PrivateKey
	// Token returns the current access token. It is asked again every few
	// minutes, and whenever Snowflake refuses the last one.
	Token func(ctx context.Context) (string, error)
	// TokenType is PROGRAMMATIC_ACCESS_TOKEN (the default) or OAUTH.
	TokenType string
	// Transport carries the requests. Nil means one of the Client's own.
	Transport http.RoundTripper
	// UserAgent names the calling program.
	UserAgent string
}

// Options tunes a [Client]. A zero field takes its default.
type Options struct {
	// Rows are sent once the oldest has waited FlushInterval (300 ms), or there
	// are FlushRows of them (no limit), or FlushBytes of them (4 MiB).
	FlushInterval time.Duration
	FlushRows     int
	FlushBytes    int
	// MemoryBytes bounds the buffers and encoders of all the Client's appends
	// together. The default is 48 MiB and the least 16 MiB.
	MemoryBytes int64
	// Unpaced lifts the limits of 10 requests and 20 MB a second on each
	// channel, for a server that does not have them.
	Unpaced bool

	// PollInterval (1 s) separates the status calls of a pipe that has rows
	// waiting for their commit. After Flush it is a quarter of that.
	PollInterval time.Duration
	// RequestTimeout (1 min) bounds one call to Snowflake.
	RequestTimeout time.Duration
	// RetryMin (100 ms) and RetryMax (5 s) bound the back-off after a failure.
	RetryMin, RetryMax time.Duration
	// BlockedRetry (30 s) is the longest a blocked channel waits between tries.
	BlockedRetry time.Duration
	// SettleWait (10 s) is how long a reopened channel watches for a late
	// commit before it sends rows a second time.
	SettleWait time.Duration
	// RecoverWait (30 s) is how long earlier appends get to commit before a
	// reopen, and how long Snowflake's counters get to catch up with a commit.
	RecoverWait time.Duration
	// ForceOpenAfter (2 min) is how long an open waits for uncommitted rows
	// before it discards them, to be sent again.
	ForceOpenAfter time.Duration
	// StallTimeout (3 min) without a commit makes a channel reopen.
	StallTimeout time.Duration

	// Logger gets warnings and alarms. Nil means slog.Default().
	Logger *slog.Logger
	// Seed makes the jitter of retries repeatable. Zero means a random one.
	Seed uint64
}

const minMemoryBytes = 16 << 20

func (o Options) withDefaults() (Options, error) {
	if min(o.FlushInterval, o.PollInterval, o.RequestTimeout, o.RetryMin, o.RetryMax, o.BlockedRetry,
		o.SettleWait, o.RecoverWait, o.ForceOpenAfter, o.StallTimeout) < 0 || min(o.FlushRows, o.FlushBytes) < 0 {
		return o, errors.New("an option is negative; leave it zero for its default")
	}
	o.MemoryBytes = cmp.Or(o.MemoryBytes, 48<<20)
	if o.MemoryBytes < minMemoryBytes {
		return o, fmt.Errorf("MemoryBytes is %d; it must be at least %d", o.MemoryBytes, minMemoryBytes)
	}
	o.FlushInterval = cmp.Or(o.FlushInterval, 300*time.Millisecond)
	o.FlushBytes = cmp.Or(o.FlushBytes, 4<<20)
	o.PollInterval = cmp.Or(o.PollInterval, time.Second)
	o.RequestTimeout = cmp.Or(o.RequestTimeout, time.Minute)
	o.RetryMin = cmp.Or(o.RetryMin, 100*time.Millisecond)
	o.RetryMax = cmp.Or(o.RetryMax, 5*time.Second)
	o.BlockedRetry = cmp.Or(o.BlockedRetry, 30*time.Second)
	o.SettleWait = cmp.Or(o.SettleWait, 10*time.Second)
	o.RecoverWait = cmp.Or(o.RecoverWait, 30*time.Second)
	o.ForceOpenAfter = cmp.Or(o.ForceOpenAfter, 2*time.Minute)
	o.StallTimeout = cmp.Or(o.StallTimeout, 3*time.Minute)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.Seed = cmp.Or(o.Seed, rand.Uint64())
	return o, nil
}

// Pipe names a streaming pipe. Each part is spelled as Snowflake stores it,
// without quotes: upper case, unless it was created with a quoted name.
type Pipe struct {
	Database, Schema, Name string
}

// DefaultPipe returns the pipe that Snowflake provides for every table.
func DefaultPipe(database, schema, table string) Pipe {
	return Pipe{Database: database, Schema: schema, Name: table + "-STREAMING"}
}

// String returns the pipe's full name, for people.
func (p Pipe) String() string { return p.Database + "." + p.Schema + "." + p.Name }

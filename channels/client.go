package channels

import (
	"context"
	"errors"
)

const bytesPerSecond = 20_000_000

// ErrNotHalted is Resolve's answer when there is no halt to settle.
var ErrNotHalted = errors.New("the channel is not halted")

var errUnbuilt = errors.New("channels: delivery is not built yet")

// Client delivers to one account.
type Client struct{ opts Options }

// NewClient makes no call to Snowflake.
func NewClient(_ Account, o Options) (*Client, error) {
	o, err := o.withDefaults()
	return &Client{o}, err
}

// Close ends every Run and waits for them.
func (c *Client) Close() {}

// NewChannel takes a name of A-Z, 0-9 and _, which should contain the source's ID.
func (c *Client) NewChannel(pipe Pipe, name string, source Source, mark Mark) (*Channel, error) {
	return &Channel{}, nil
}

// Channel delivers one Source.
type Channel struct{}

// Run may be called once. It returns nil when ctx ends or the Client closes, else the Source's error.
func (ch *Channel) Run(ctx context.Context) error { return errUnbuilt }

// Notify says that more rows can be read.
func (ch *Channel) Notify(rows, bytes int) {}

// Flush sends without waiting and polls eagerly.
func (ch *Channel) Flush() {}

// Pause holds or resumes sending.
func (ch *Channel) Pause(paused bool) {}

// Status is cheap.
func (ch *Channel) Status() Status { return Status{} }

// Resolve needs a running Run. through is Mark.Committed (resend all) or a later chunk's Last.
func (ch *Channel) Resolve(ctx context.Context, through Position) error { return errUnbuilt }

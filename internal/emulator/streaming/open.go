package streaming

import (
	"cmp"
	"net/http"
	"time"
)

var errUncommitted = refuse(http.StatusConflict, codeUncommitted, "The channel has rows that are not yet committed.")

// channelOptions is the body of an open or a drop.
type channelOptions struct {
	OffsetToken           *string `json:"offset_token"`
	FailOnUncommittedRows bool    `json:"fail_on_uncommitted_rows"`
}

func (c *call) open(p *pipe) (answer, error) {
	if c.channel == elasticChannel {
		return answer{}, badRequest("The channel name %s is reserved.", elasticChannel)
	}
	p.expireIfFull()
	a, err := c.openChannel(p.channel(c.channel))
	if err == nil {
		c.server.runLateEffects(c.target)
	}
	return a, err
}

func (c *call) openChannel(ch *channel) (answer, error) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.tamper(Open)
	if len(ch.buffered) > 0 && c.suffers(CommitBeforeOpen) {
		ch.commit(len(ch.buffered))
	}
	if c.guarded(ch) {
		return answer{}, errUncommitted
	}
	if len(ch.buffered) > 1 && c.suffers(PartialCommit) {
		ch.commit(len(ch.buffered) / 2)
	}
	discarded := ch.buffered
	if err := ch.open(c.options.OffsetToken); err != nil {
		return answer{}, err
	}
	if len(discarded) > 0 {
		c.maybeCommitLate(ch, discarded)
	}
	if h, ok := c.hit(FailedOpen); ok {
		ch.fail(h.failureCode())
	}
	return jsonAnswer(http.StatusOK, object{
		"next_continuation_token": ch.encode(ch.position()),
		"channel_status":          ch.status(Open),
	}), nil
}

// guarded reports whether fail_on_uncommitted_rows stops the call.
func (c *call) guarded(ch *channel) bool {
	return c.options.FailOnUncommittedRows && len(ch.buffered) > 0 && !c.suffers(GuardMisses)
}

func (c *call) maybeCommitLate(ch *channel, discarded []buffered) {
	h, ok := c.hit(CommitAfterOpen)
	if !ok {
		return
	}
	c.server.timers.after(cmp.Or(h.Delay, time.Second), func() {
		ch.mu.Lock()
		defer ch.mu.Unlock()
		if ch.exists {
			ch.report(ch.load(discarded))
		}
	})
}

func (c *call) drop(p *pipe) (answer, error) {
	ch := p.lock(c.channel)
	if ch == nil {
		return answer{}, c.noChannel()
	}
	defer ch.mu.Unlock()
	if c.guarded(ch) {
		return answer{}, errUncommitted
	}
	return jsonAnswer(http.StatusOK, object{}), ch.erase()
}

func (c *call) noChannel() error {
	return refuse(http.StatusNotFound, codeNoChannel, "Channel %s does not exist on pipe %s. Open it first.", c.channel, c.pipe)
}

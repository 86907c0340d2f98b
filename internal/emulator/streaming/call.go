package streaming

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/emulator/credentials"
	"github.com/sluice/sluice/internal/emulator/store"
)

// target is what a call is about. The channel is empty for a whole pipe, and the pipe
// too for discovery and exchange.
type target struct {
	pipe    store.Name
	channel string
}

// call is one request on its way through the server.
type call struct {
	server  *Server
	host    hostKind
	request *http.Request

	kind Call
	target
	namesSent []string // The channel names as the client wrote them.
	query     url.Values
	body      *body
	caller    credentials.Identity
	skew      time.Duration

	options channelOptions // Of an open or a drop.
	scope   string         // Of an exchange.
	late    bool           // The effect outlives the request, and so must the body.
}

func (s *Server) serve(host hostKind, r *http.Request) answer {
	c := &call{server: s, host: host, request: r, query: r.URL.Query()}
	var err error
	// The body is read before any refusal, or a client still sending it would see a
	// broken connection in place of the answer.
	c.body, err = readBody(r)
	defer func() {
		if !c.late {
			c.body.release()
		}
	}()
	if err != nil || s.timers.isClosed() {
		return answer{reset: true}
	}
	if err := c.admit(); err != nil {
		return c.errorAnswer(err)
	}
	defer s.audit.inspect(c)()

	if a, ok := c.faultBefore(); ok {
		return a
	}
	a, err := c.perform()
	if err != nil {
		return c.errorAnswer(err)
	}
	return c.faultAfter(a)
}

// admit checks all that can be checked without looking at a pipe.
func (c *call) admit() error {
	if err := c.route(); err != nil {
		return err
	}
	c.server.mu.Lock()
	c.server.calls[c.kind]++
	c.server.mu.Unlock()

	if c.kind != Exchange && !acceptsJSON(c.request.Header.Get("Accept")) {
		return refuse(http.StatusBadRequest, codeNoAccept, "Unsupported Accept header. Send Accept: application/json.")
	}
	if c.host == ingestHost && c.server.hasLeft(c.request.Host) {
		return &refusal{status: http.StatusGone}
	}
	if h, ok := c.hit(ClockSkew); ok {
		c.skew = cmp.Or(h.Delay, 2*time.Hour)
	}
	if err := c.authenticate(); err != nil {
		return err
	}
	if c.body.tooLarge {
		return refuse(http.StatusRequestEntityTooLarge, codeTooLarge, "The request body is over %d bytes.", maxWireBytes)
	}
	switch c.kind {
	case Open, Drop:
		return c.body.decodeJSON(&c.options)
	case Status:
		return c.readChannelNames()
	case Append, Elastic:
		return c.body.decompress(c.request.Header, c.server.zstd)
	default:
		return nil
	}
}

func acceptsJSON(accept string) bool {
	return strings.Contains(accept, "application/json") || strings.Contains(accept, "application/*") || strings.Contains(accept, "*/*")
}

// perform has the call's effect.
func (c *call) perform() (answer, error) {
	switch c.kind {
	case Discover:
		return c.discover(), nil
	case Exchange:
		return c.exchange()
	default:
	}
	p, err := c.server.findPipe(c.pipe, c.caller.Role, c.kind == Open || c.kind == Elastic)
	if err != nil {
		return answer{}, err
	}
	if c.suffers(ReplacePipe) {
		p.each(func(ch *channel) { ch.report(ch.erase()) })
	}
	switch c.kind {
	case Open:
		return c.open(p)
	case Append:
		return c.append(p)
	case Elastic:
		return c.appendElastic(p)
	case Drop:
		return c.drop(p)
	default:
		return c.status(p), nil
	}
}

// faultBefore returns the answer of a fault that strikes before the call's effect.
func (c *call) faultBefore() (answer, bool) {
	if h, ok := c.hit(Intervene); ok {
		h.Do()
	}
	if h, ok := c.hit(SlowRequest); ok && !c.server.wait(c.request.Context(), cmp.Or(h.Delay, time.Second)) {
		return answer{reset: true}, true
	}
	if err := c.injectedRefusal(); err != nil {
		return c.errorAnswer(err), true
	}
	if c.suffers(ResetBefore) {
		return answer{reset: true}, true
	}
	if h, ok := c.hit(LateEffect); ok {
		c.performLate(h.Delay)
		return answer{reset: true}, true
	}
	return answer{}, false
}

func (c *call) injectedRefusal() error {
	if h, ok := c.hit(FailBefore); ok {
		return h.refusal()
	}
	if h, ok := c.hit(ThrottleWithRetryAfter); ok {
		return &refusal{http.StatusTooManyRequests, codeThrottled, "Too many requests.", cmp.Or(h.Delay, time.Second)}
	}
	switch {
	case c.suffers(Throttle):
		return refuse(http.StatusTooManyRequests, codeThrottled, "Too many requests.")
	case c.suffers(BareNotFound):
		return &refusal{status: http.StatusNotFound}
	case c.suffers(DenyAccess):
		return store.ErrNotFound
	case c.suffers(RevokeTokens):
		c.server.tokenEpoch.Add(1)
		return errScopedToken
	case c.suffers(MoveIngestHost):
		c.server.hostMoves.Add(1)
		return &refusal{status: http.StatusGone}
	case c.suffers(OpenInProgress):
		return refuse(http.StatusConflict, codeOpenInProgress, "Another open of this channel is in progress.")
	case c.suffers(OpenUncommitted):
		return errUncommitted
	}
	return nil
}

func (c *call) performLate(delay time.Duration) {
	c.late = true
	effect := func() { _, _ = c.perform() } // Nobody is left to hear the answer.
	s := c.server
	if delay > 0 || c.channel == "" {
		s.timers.after(delay, effect)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.afterOpen[c.target] = append(s.afterOpen[c.target], effect)
}

// runLateEffects lets go the calls that were held until the target's next open.
func (s *Server) runLateEffects(t target) {
	s.mu.Lock()
	effects := s.afterOpen[t]
	delete(s.afterOpen, t)
	s.mu.Unlock()
	for _, effect := range effects {
		effect()
	}
}

// faultAfter may lose the answer of a call that has had its effect.
func (c *call) faultAfter(a answer) answer {
	if h, ok := c.hit(FailAfter); ok {
		return c.errorAnswer(h.refusal())
	}
	if h, ok := c.hit(HangAfter); ok {
		c.server.wait(c.request.Context(), h.Delay)
		return answer{reset: true}
	}
	a.reset = c.suffers(ResetAfter)
	a.cut = !a.reset && c.suffers(CutBody)
	return a
}

// hit asks whether f strikes this call. Ask only where it would make a difference,
// since the answer uses up the rule.
func (c *call) hit(f Fault) (hit, bool) {
	return c.server.faults.ask(f, c.kind, c.target, c.namesSent...)
}

func (c *call) suffers(f Fault) bool {
	_, ok := c.hit(f)
	return ok
}

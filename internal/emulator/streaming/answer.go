package streaming

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/emulator/credentials"
	"github.com/sluice/sluice/internal/emulator/store"
)

// Codes that Snowflake is known to use.
const (
	codeHealthy         = "SUCCESS"
	codeNoAccept        = "391902"
	codeThrottled       = "390701"
	codeStaleToken      = "STALE_CONTINUATION_TOKEN_SEQUENCER"
	codeDuplicate       = "DUPLICATE_ROWSET"
	codeTooLarge        = "REQUEST_BODY_TOO_LARGE"
	codeRetry           = "ERR_GENERAL_EXCEPTION_RETRY_REQUEST"
	codeUncommitted     = "ERR_CHANNEL_HAS_UNCOMMITTED_DATA"
	codeOpenInProgress  = "ERR_OPEN_CHANNEL_IN_PROGRESS"
	codeNoPipe          = "ERR_PIPE_DOES_NOT_EXIST_OR_NOT_AUTHORIZED"
	codePipeGone        = "ERR_PIPE_DOES_NOT_EXIST"
	codeNoChannel       = "ERR_CHANNEL_DOES_NOT_EXIST_OR_IS_NOT_AUTHORIZED"
	codeMustReopen      = "ERR_CHANNEL_MUST_BE_REOPENED"
	codeClientSequencer = "ERR_CHANNEL_HAS_INVALID_CLIENT_SEQUENCER"
)

// Codes of our own, for refusals whose real code is not public.
const (
	codeBadRequest      = "ERR_INVALID_REQUEST"
	codeLimit           = "ERR_LIMIT_EXCEEDED"
	codeEvolutionFailed = "ERR_CHANNEL_SCHEMA_EVOLUTION_FAILED"
)

// object is a JSON object in an answer.
type object = map[string]any

// answer is what a request gets, before a transport carries it.
type answer struct {
	status int
	header http.Header
	body   []byte
	reset  bool // The connection breaks instead.
	cut    bool // The connection breaks halfway through the body.
}

func (a answer) sent() []byte {
	if a.cut {
		return a.body[:len(a.body)/2]
	}
	return a.body
}

func textAnswer(status int, text string) answer {
	return answer{status: status, header: http.Header{"Content-Type": {"text/plain"}}, body: []byte(text)}
}

func jsonAnswer(status int, v any) answer {
	body, err := json.Marshal(v)
	if err != nil {
		panic(err) // Answers hold only strings, integers and objects of those.
	}
	return answer{status: status, header: http.Header{"Content-Type": {"application/json"}}, body: body}
}

// refusal is an error with its HTTP form. One with no code has no body.
type refusal struct {
	status     int
	code       string
	message    string
	retryAfter time.Duration
}

func (r *refusal) Error() string { return fmt.Sprintf("%d %s: %s", r.status, r.code, r.message) }

func refuse(status int, code, format string, args ...any) error {
	return &refusal{status: status, code: code, message: fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) error {
	return refuse(http.StatusBadRequest, codeBadRequest, format, args...)
}

func (c *call) refusalFor(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	if e, ok := errors.AsType[*credentials.Error](err); ok {
		return &refusal{status: http.StatusUnauthorized, code: e.Code, message: e.Message}
	}
	if f, ok := errors.AsType[*store.Failure](err); ok {
		return &refusal{status: http.StatusConflict, code: f.Code, message: f.Message}
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		message := fmt.Sprintf("Pipe %s does not exist or is not authorized.", c.pipe)
		return &refusal{status: http.StatusNotFound, code: codeNoPipe, message: message}
	case errors.Is(err, store.ErrTooManyPipes):
		return &refusal{status: http.StatusBadRequest, code: codeLimit, message: err.Error()}
	}
	c.server.cfg.Logger.Error("emulator storage failed", "call", c.kind, "pipe", c.pipe.String(), "error", err)
	return &refusal{status: http.StatusInternalServerError, code: codeRetry, message: err.Error()}
}

// errorAnswer words err in the documented form, or in whichever dialect is injected.
func (c *call) errorAnswer(err error) answer {
	r := c.refusalFor(err)
	var a answer
	switch {
	case r.code == "" || c.suffers(ErrorWithoutBody):
		a = answer{status: r.status, header: http.Header{}}
	case c.suffers(ErrorAsText):
		a = textAnswer(r.status, http.StatusText(r.status))
	case c.suffers(ErrorAsString):
		a = jsonAnswer(r.status, r.code)
	case c.suffers(ErrorAsErrorCode):
		a = jsonAnswer(r.status, object{"error_code": r.code, "message": r.message})
	case c.suffers(ErrorAsStatusCode):
		a = jsonAnswer(r.status, object{"status_code": r.number(), "message": r.message})
	default:
		a = jsonAnswer(r.status, object{"code": r.code, "message": r.message})
	}
	if r.retryAfter > 0 {
		a.header.Set("Retry-After", strconv.Itoa(int(math.Ceil(r.retryAfter.Seconds()))))
	}
	return a
}

// number is the refusal's status_code in the API's earliest error form.
func (r *refusal) number() int {
	switch {
	case r.status == http.StatusUnauthorized:
		return 3
	case r.code == codeStaleToken:
		return 4
	}
	return 1
}

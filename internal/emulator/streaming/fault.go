package streaming

import "time"

// Fault is something that Snowflake, or the network on the way to it, may do to a
// client. Delay, Code, Status and Do in the comments below are fields of the Rule.
type Fault string

// Lost answers, on any request.
const (
	// FailBefore answers Status and Code, by default a 503, and has no effect.
	FailBefore Fault = "fail-before"
	// ResetBefore breaks the connection and has no effect.
	ResetBefore Fault = "reset-before"
	// SlowRequest holds the request for Delay (1 s) before serving it.
	SlowRequest Fault = "slow-request"
	// FailAfter takes effect, then answers Status and Code, by default a 503.
	FailAfter Fault = "fail-after"
	// ResetAfter takes effect, then breaks the connection.
	ResetAfter Fault = "reset-after"
	// HangAfter takes effect, then is silent until the client leaves or Delay passes.
	HangAfter Fault = "hang-after"
	// CutBody takes effect, then breaks the connection halfway through the answer.
	CutBody Fault = "cut-body"
	// LateEffect breaks the connection and takes effect after Delay or, with no Delay,
	// right after the channel's next open.
	LateEffect Fault = "late-effect"
)

// Continuation tokens.
const (
	// UsedTokenRefused answers a used token with DUPLICATE_ROWSET.
	UsedTokenRefused Fault = "used-token-refused"
	// UsedTokenIngested loads the rows sent under a used token again.
	UsedTokenIngested Fault = "used-token-ingested"
	// FencedTokenConflict answers a token from before a reopen with 409.
	FencedTokenConflict Fault = "fenced-token-conflict"
	// FencedTokenSwallowed answers such a token with 200, no effect, and a next token
	// that is still fenced.
	FencedTokenSwallowed Fault = "fenced-token-swallowed"
	// SecondWriter opens the channel just before an append or a status call.
	SecondWriter Fault = "second-writer"
)

// Commits.
const (
	// SlowCommit adds Delay (20 s) to the commit of an append, and so of those after it.
	SlowCommit Fault = "slow-commit"
	// StallCommits holds a channel's commits, under a healthy status, for Delay or, with
	// no Delay, until it is reopened or the Server flushed.
	StallCommits Fault = "stall-commits"
	// CommitBeforeOpen commits what is buffered at the last moment before an open.
	CommitBeforeOpen Fault = "commit-before-open"
	// PartialCommit commits the first half of two or more buffered appends and discards
	// the rest, either at an open or at a commit, which then fails the channel.
	PartialCommit Fault = "partial-commit"
	// GuardMisses lets fail_on_uncommitted_rows overlook buffered rows.
	GuardMisses Fault = "guard-misses"
	// DeadChannelAccepts answers an append to a failed channel with 200.
	DeadChannelAccepts Fault = "dead-channel-accepts"
	// StaleStatus reports a channel as it was before its last commit.
	StaleStatus Fault = "stale-status"
	// LaggingCounters reports the current token with the counters of before its commit.
	LaggingCounters Fault = "lagging-counters"
	// FailChannel discards what is buffered and gives the channel the status Code, by
	// default one of those that ask for a reopen.
	FailChannel Fault = "fail-channel"
	// FailedOpen is FailChannel inside the 200 of an open.
	FailedOpen Fault = "failed-open"
	// CommitAfterOpen commits the rows that an open discarded, Delay (1 s) after its
	// answer. It breaks the premise on which exactly-once delivery rests.
	CommitAfterOpen Fault = "commit-after-open"
)

// Objects.
const (
	// Intervene calls Do just before a request takes effect: the moment at which to
	// replace, truncate or alter a table, or to revoke a grant, in the Store.
	Intervene Fault = "intervene"
	// ExpireChannel erases the channel, as 30 idle days would.
	ExpireChannel Fault = "expire-channel"
	// ReplacePipe erases all the pipe's channels, while the table keeps its rows.
	ReplacePipe Fault = "replace-pipe"
	// RewindToken fences the channel and puts back the token of before its last commit.
	RewindToken Fault = "rewind-token"
	// ForeignToken fences the channel and sets its offset token to Code, or to a stranger's.
	ForeignToken Fault = "foreign-token"
	// DenyAccess answers as if the role had lost its grant.
	DenyAccess Fault = "deny-access"
	// FailSchemaEvolution fails a commit as a column that cannot be added would.
	FailSchemaEvolution Fault = "fail-schema-evolution"
	// MoveIngestHost makes the ingest host answer 410, and discovery name the next.
	MoveIngestHost Fault = "move-ingest-host"
	// BareNotFound answers 404 with no body.
	BareNotFound Fault = "bare-not-found"
)

// Access and load.
const (
	// ShortLivedToken issues a scoped token that lives for Delay (3 s).
	ShortLivedToken Fault = "short-lived-token"
	// RevokeTokens answers 401 and revokes every scoped token issued so far.
	RevokeTokens Fault = "revoke-tokens"
	// OpaqueToken issues a scoped token that is not a JWT.
	OpaqueToken Fault = "opaque-token"
	// ClockSkew judges and issues credentials by a clock that is Delay (2 h) ahead, or
	// behind if Delay is negative.
	ClockSkew Fault = "clock-skew"
	// Throttle answers 429.
	Throttle Fault = "throttle"
	// ThrottleWithRetryAfter answers 429 with a Retry-After of Delay (1 s).
	ThrottleWithRetryAfter Fault = "throttle-with-retry-after"
	// OpenInProgress answers an open with 409 ERR_OPEN_CHANNEL_IN_PROGRESS.
	OpenInProgress Fault = "open-in-progress"
	// OpenUncommitted answers an open with 409 ERR_CHANNEL_HAS_UNCOMMITTED_DATA.
	OpenUncommitted Fault = "open-uncommitted"
)

// Dialects: other wordings that the service or its manual has been seen to use.
const (
	ErrorAsErrorCode  Fault = "error-as-error-code"  // {"error_code": ...}
	ErrorAsString     Fault = "error-as-string"      // The code as a JSON string.
	ErrorAsStatusCode Fault = "error-as-status-code" // {"status_code": 4, ...}
	ErrorAsText       Fault = "error-as-text"        // A proxy's plain text.
	ErrorWithoutBody  Fault = "error-without-body"   // Only the HTTP status.
	AnswerAsObject    Fault = "answer-as-object"     // {"hostname": ...} or {"token": ...}
	AnswerAsString    Fault = "answer-as-string"     // The host or token as a JSON string.
	StatusActive      Fault = "status-active"        // Healthy is ACTIVE, or Code.
	RowsErrorsField   Fault = "rows-errors-field"    // rows_errors for rows_error_count.
	NullFields        Fault = "null-fields"          // Names, latency and zero counts are null.
	AbsentFields      Fault = "absent-fields"        // Those, and every null, are left out.
	UnknownFields     Fault = "unknown-fields"       // Fields that no client knows.
	TimestampAsString Fault = "timestamp-as-string"  // last_error_timestamp in RFC 3339.
	KeysAsSent        Fault = "keys-as-sent"         // Status keys are not upper-cased.
	NoCreatedOn       Fault = "no-created-on"        // A status call omits created_on_ms.
	AppendStatusCode  Fault = "append-status-code"   // A 200 with status_code Status and no effect.
	SessionHeader     Fault = "session-header"       // An append's answer has x-snowflake-session.
)

// traits says where a fault can strike and how chaos uses it.
type traits struct {
	calls Call // Where it can strike.
	mild  Call // Where a correct client recovers from it within seconds.
	harsh Call // Where else it recovers by itself, perhaps only after a long time-out.
	// rate is the share of its chances that chaos takes. It is high for a fault whose
	// chances are rare, such as one that needs a used token.
	rate  float64
	delay time.Duration // The longest Delay that chaos gives it.
}

const statusCalls = Open | Status

func mild(calls Call, rate float64, delay time.Duration) traits {
	return traits{calls: calls, mild: calls, rate: rate, delay: delay}
}

func harsh(calls Call, rate float64) traits { return traits{calls: calls, harsh: calls, rate: rate} }

// faults holds every Fault. One that is neither mild nor harsh needs a person.
var faults = map[Fault]traits{
	FailBefore:  mild(requests, 0.01, 0),
	ResetBefore: mild(requests, 0.005, 0),
	SlowRequest: mild(requests, 0.02, time.Second),
	FailAfter:   mild(requests, 0.01, 0),
	ResetAfter:  mild(requests, 0.01, 0),
	HangAfter:   mild(requests, 0.005, 3*time.Second),
	CutBody:     mild(requests, 0.005, 0),
	// A late open fences a client that may have nothing left to send, and so no way to
	// notice but its time-out. A late drop loses the offset token.
	LateEffect: {calls: requests, mild: requests &^ (Open | Drop), harsh: Open, rate: 0.01, delay: 3 * time.Second},

	UsedTokenRefused:     mild(Append, 0.3, 0),
	UsedTokenIngested:    harsh(Append, 0.3),
	FencedTokenConflict:  mild(Append, 0.3, 0),
	FencedTokenSwallowed: harsh(Append, 0.3),
	SecondWriter:         {calls: Append | Status, mild: Append, harsh: Status, rate: 0.005},

	SlowCommit:         mild(Append, 0.02, 3*time.Second),
	StallCommits:       mild(Commit, 0.01, 3*time.Second),
	CommitBeforeOpen:   mild(Open, 0.2, 0),
	PartialCommit:      mild(Open|Commit, 0.02, 0),
	GuardMisses:        mild(Open|Drop, 0.3, 0),
	DeadChannelAccepts: mild(Append, 0.5, 0),
	StaleStatus:        mild(Status, 0.05, 0),
	LaggingCounters:    mild(statusCalls, 0.05, 0),
	FailChannel:        mild(Append|Status|Commit, 0.003, 0),
	FailedOpen:         mild(Open, 0.03, 0),
	CommitAfterOpen:    {calls: Open},

	Intervene:           {calls: requests},
	ExpireChannel:       {calls: Open | Append | Status},
	ReplacePipe:         {calls: ingestCalls},
	RewindToken:         {calls: Open | Append | Status},
	ForeignToken:        {calls: Open | Append | Status},
	DenyAccess:          harsh(ingestCalls, 0.002),
	FailSchemaEvolution: {calls: Commit},
	MoveIngestHost:      mild(ingestCalls, 0.002, 0),
	BareNotFound:        mild(ingestCalls, 0.005, 0),

	ShortLivedToken:        mild(Exchange, 0.3, 10*time.Second),
	RevokeTokens:           mild(ingestCalls, 0.005, 0),
	OpaqueToken:            mild(Exchange, 0.2, 0),
	ClockSkew:              {calls: requests, mild: ingestCalls, harsh: Discover | Exchange, rate: 0.005, delay: 2 * time.Hour},
	Throttle:               mild(requests, 0.01, 0),
	ThrottleWithRetryAfter: mild(requests, 0.005, 2*time.Second),
	OpenInProgress:         mild(Open, 0.05, 0),
	OpenUncommitted:        mild(Open, 0.05, 0),

	ErrorAsErrorCode: mild(requests, 0.1, 0),
	ErrorAsString:    mild(requests, 0.1, 0),
	// These three lose the code, so a passing refusal can look like a lasting one.
	ErrorAsStatusCode: harsh(requests, 0.05),
	ErrorAsText:       harsh(requests, 0.05),
	ErrorWithoutBody:  harsh(requests, 0.05),
	AnswerAsObject:    mild(Discover|Exchange, 0.2, 0),
	AnswerAsString:    mild(Discover|Exchange, 0.2, 0),
	StatusActive:      mild(statusCalls, 0.1, 0),
	RowsErrorsField:   mild(statusCalls, 0.1, 0),
	NullFields:        mild(statusCalls, 0.1, 0),
	AbsentFields:      mild(statusCalls, 0.1, 0),
	UnknownFields:     mild(statusCalls|Append, 0.1, 0),
	TimestampAsString: mild(statusCalls, 0.2, 0),
	KeysAsSent:        mild(Status, 0.1, 0),
	NoCreatedOn:       mild(Status, 0.1, 0),
	AppendStatusCode:  mild(Append, 0.005, 0),
	SessionHeader:     mild(Append, 0.1, 0),
}

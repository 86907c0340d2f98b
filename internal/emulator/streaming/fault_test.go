package streaming

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/emulator/credentials"
)

// scenario shows one fault. It calls inject at the moment the fault is to be armed,
// with whatever else the rule needs.
type scenario func(r *rig, inject func(Rule))

// lostAppend expects an append to be answered badly, and then the table to hold want.
func lostAppend(want string, answered func(reply) bool) scenario {
	return func(r *rig, inject func(Rule)) {
		token := r.open()
		inject(Rule{})
		if p := r.send(token, 1); !answered(p) {
			r.t.Fatalf("got %d %s (%v)", p.status, p.text, p.err)
		}
		r.settle()
		r.holds(want)
	}
}

func failsWith(target error) func(reply) bool {
	return func(p reply) bool { return errors.Is(p.err, target) }
}

func answers(status int, part string) func(reply) bool {
	return func(p reply) bool { return p.status == status && strings.Contains(p.text, part) }
}

func isBare(status int) func(reply) bool {
	return func(p reply) bool { return p.status == status && p.text == "" }
}

// fencedAppend expects that of an append whose token is from before a reopen.
func fencedAppend(answered func(reply) bool) scenario {
	return func(r *rig, inject func(Rule)) {
		lostAppend("", answered)(r, func(rule Rule) {
			r.equal(r.OpenAsSecondWriter(defaultPipe, "C"), nil)
			inject(rule)
		})
	}
}

// statusShows expects a field of the status after one good and one bad row have committed.
func statusShows(field string, want any) scenario {
	return func(r *rig, inject func(Rule)) {
		r.ok(r.post("C", r.feed(1), "&endOffsetToken=2", "{}\n"))
		r.settle()
		if usual, ok := r.status()[field]; ok && usual == want {
			r.t.Fatalf("%s is %v without the fault", field, want)
		}
		inject(Rule{})
		got, ok := r.status()[field]
		if !ok {
			got = absent{}
		}
		r.equal(got, want)
	}
}

type absent struct{}

func refusedOpen(status int, code string) scenario {
	return func(r *rig, inject func(Rule)) {
		inject(Rule{})
		r.refused(r.openGuarded(), status, code)
		r.open()
	}
}

// reopenReturns expects the token of an open made with the rows 1 to 4 buffered.
func reopenReturns(body string, token any, rows string) scenario {
	return func(r *rig, inject func(Rule)) {
		r.feed(4)
		inject(Rule{On: Open})
		r.equal(r.ok(r.openWith("C", body)).channel()["last_committed_offset_token"], token)
		r.pass(time.Minute)
		r.holds(rows)
	}
}

// tampered expects the token of an open made after the rows 1 and 2 committed in turn.
func tampered(token any) scenario {
	return func(r *rig, inject func(Rule)) {
		next := r.feed(1)
		r.settle()
		r.ok(r.send(next, 2))
		r.settle()
		inject(Rule{})
		r.equal(r.ok(r.openGuarded()).channel()["last_committed_offset_token"], token)
		r.holds("1 2")
	}
}

func delayedCommit(r *rig, inject func(Rule)) {
	inject(Rule{Delay: time.Minute})
	r.feed(2)
	r.pass(time.Minute)
	r.holds("")
	r.equal(r.status()["channel_status_code"], "SUCCESS")
	r.settle()
	r.holds("1 2")
}

func failedCommit(code string) scenario {
	return func(r *rig, inject func(Rule)) {
		inject(Rule{On: Commit})
		r.feed(1)
		r.settle()
		r.equal(r.status()["channel_status_code"], code)
		r.holds("")
	}
}

func usedToken(status int, want string) scenario {
	return func(r *rig, inject func(Rule)) {
		inject(Rule{})
		token := r.open()
		r.ok(r.send(token, 1))
		r.equal(r.send(token, 1).status, status)
		r.settle()
		r.holds(want)
	}
}

func discovers(want string) scenario {
	return func(r *rig, inject func(Rule)) {
		inject(Rule{})
		r.equal(r.ok(r.discover()).text, want)
	}
}

var scenarios = map[Fault]scenario{
	FailBefore:  lostAppend("", answers(503, codeRetry)),
	ResetBefore: lostAppend("", failsWith(syscall.ECONNRESET)),
	FailAfter:   lostAppend("1", answers(503, codeRetry)),
	ResetAfter:  lostAppend("1", failsWith(syscall.ECONNRESET)),
	HangAfter:   lostAppend("1", failsWith(context.DeadlineExceeded)),
	CutBody:     lostAppend("1", failsWith(io.ErrUnexpectedEOF)),
	SlowRequest: func(r *rig, inject func(Rule)) {
		inject(Rule{Delay: 7 * time.Second})
		start := time.Now()
		r.open()
		r.equal(time.Since(start), 7*time.Second)
	},
	LateEffect: func(r *rig, inject func(Rule)) {
		token := r.open()
		inject(Rule{Delay: time.Minute})
		r.equal(failsWith(syscall.ECONNRESET)(r.send(token, 1)), true)
		r.pass(time.Minute)
		r.holds("")
		r.settle()
		r.holds("1")
	},

	UsedTokenRefused:    usedToken(400, "1"),
	UsedTokenIngested:   usedToken(200, "1 1"),
	FencedTokenConflict: fencedAppend(answers(409, codeClientSequencer)),
	FencedTokenSwallowed: func(r *rig, inject func(Rule)) {
		token := r.open()
		r.open()
		inject(Rule{})
		r.refused(r.send(r.ok(r.send(token, 1)).next(), 2), 400, codeStaleToken)
		r.settle()
		r.holds("")
	},
	SecondWriter: lostAppend("", answers(400, codeStaleToken)),

	SlowCommit:       delayedCommit,
	StallCommits:     delayedCommit,
	CommitBeforeOpen: reopenReturns("{}", "4", "1 2 3 4"),
	PartialCommit:    reopenReturns("{}", "2", "1 2"),
	GuardMisses:      reopenReturns(`{"fail_on_uncommitted_rows":true}`, nil, ""),
	CommitAfterOpen:  reopenReturns("{}", nil, "1 2 3 4"),
	DeadChannelAccepts: func(r *rig, inject func(Rule)) {
		r.Inject(Rule{Fault: FailChannel})
		lostAppend("", answers(200, "next_continuation_token"))(r, inject)
	},
	StaleStatus:     statusShows("last_committed_offset_token", nil),
	LaggingCounters: statusShows("rows_parsed", 0.0),
	FailChannel:     failedCommit(codeMustReopen),
	FailedOpen: func(r *rig, inject func(Rule)) {
		inject(Rule{Code: "ERR_ANY"})
		opened := r.ok(r.openGuarded())
		r.equal(opened.channel()["channel_status_code"], "ERR_ANY")
		r.refused(r.send(opened.next(), 1), 409, "ERR_ANY")
	},

	Intervene: func(r *rig, inject func(Rule)) {
		lostAppend("", answers(404, codeNoPipe))(r, func(Rule) { inject(Rule{Do: func() { r.memory.CreateTable(table) }}) })
	},
	ExpireChannel:       tampered(nil),
	ReplacePipe:         tampered(nil),
	RewindToken:         tampered("1"),
	ForeignToken:        tampered("another-writer-1"),
	DenyAccess:          refusedOpen(404, codeNoPipe),
	FailSchemaEvolution: failedCommit(codeEvolutionFailed),
	BareNotFound:        lostAppend("", isBare(404)),
	MoveIngestHost: func(r *rig, inject func(Rule)) {
		scoped := r.ok(r.exchange("")).text
		inject(Rule{})
		r.refused(r.openGuarded(), 410, "")
		r.refused(r.openGuarded(), 410, "")
		r.equal(r.discover().text, "ingest_b.snowflake.test")
		r.ingest, r.token = "https://ingest-b.snowflake.test", scoped
		r.refused(r.openGuarded(), 401, "")
		r.token = r.ok(r.exchange("ingest-b.snowflake.test")).text
		r.open()
	},

	ShortLivedToken: func(r *rig, inject func(Rule)) {
		inject(Rule{})
		r.token = r.ok(r.exchange("")).text
		r.open()
		r.pass(3 * time.Second)
		r.refused(r.openGuarded(), 401, "")
	},
	RevokeTokens: func(r *rig, inject func(Rule)) {
		r.token = r.ok(r.exchange("")).text
		inject(Rule{})
		r.refused(r.openGuarded(), 401, "")
		r.refused(r.openGuarded(), 401, "")
		r.token = r.ok(r.exchange("")).text
		r.open()
	},
	OpaqueToken: func(r *rig, inject func(Rule)) {
		inject(Rule{})
		r.token = r.ok(r.exchange("")).text
		r.equal(strings.Count(r.token, "."), 0)
		r.open()
	},
	ClockSkew: func(r *rig, inject func(Rule)) {
		inject(Rule{Delay: -5 * time.Minute})
		r.refused(r.exchange(""), 401, credentials.CodeInvalidJWT)
	},
	Throttle:               lostAppend("", func(p reply) bool { return p.status == 429 && p.header.Get("Retry-After") == "" }),
	ThrottleWithRetryAfter: lostAppend("", func(p reply) bool { return p.status == 429 && p.header.Get("Retry-After") == "1" }),
	OpenInProgress:         refusedOpen(409, codeOpenInProgress),
	OpenUncommitted:        refusedOpen(409, codeUncommitted),

	ErrorAsErrorCode:  fencedAppend(func(p reply) bool { return p.fields["error_code"] == codeStaleToken }),
	ErrorAsString:     fencedAppend(func(p reply) bool { return p.text == `"`+codeStaleToken+`"` }),
	ErrorAsStatusCode: fencedAppend(answers(400, `"status_code":4`)),
	ErrorAsText:       fencedAppend(answers(400, http.StatusText(400))),
	ErrorWithoutBody:  fencedAppend(isBare(400)),
	AnswerAsObject:    discovers(`{"hostname":"ingest_a.snowflake.test"}`),
	AnswerAsString:    discovers(`"ingest_a.snowflake.test"`),
	StatusActive:      statusShows("channel_status_code", "ACTIVE"),
	RowsErrorsField:   statusShows("rows_errors", 1.0),
	NullFields:        statusShows("pipe_name", nil),
	AbsentFields:      statusShows("pipe_name", absent{}),
	UnknownFields:     statusShows("added_later", object{"n": 1.0}),
	TimestampAsString: statusShows("last_error_timestamp", "2000-01-01T00:00:00.2Z"),
	NoCreatedOn:       statusShows("created_on_ms", absent{}),
	KeysAsSent: func(r *rig, inject func(Rule)) {
		r.open()
		inject(Rule{})
		r.equal(r.statuses("c")["c"] != nil, true)
	},
	AppendStatusCode: lostAppend("", answers(200, `"status_code":10`)),
	SessionHeader:    lostAppend("1", func(p reply) bool { return p.header.Get("X-Snowflake-Session") != "" }),
}

func TestEveryFaultDoesWhatItSays(t *testing.T) {
	for fault := range faults {
		t.Run(string(fault), func(t *testing.T) {
			if scenarios[fault] == nil {
				t.Fatal("the fault has no scenario")
			}
			simulate(t, Config{}, func(r *rig) {
				scenarios[fault](r, func(rule Rule) {
					rule.Fault = fault
					r.Inject(rule)
				})
				r.equal(r.Stats().Faults[fault], 1)
			})
		})
	}
}

func TestLateCallsWaitForTheNextOpen(t *testing.T) {
	simulate(t, Config{}, func(r *rig) {
		token := r.open()
		r.Inject(Rule{Fault: LateEffect, Times: 2})
		r.send(token, 1)
		r.openGuarded()
		r.pass(time.Hour)
		r.refused(r.send(r.open(), 2), 400, codeStaleToken)
		r.settle()
		r.holds("")
	})
}

func TestStallWithNoDelayLastsUntilTheChannelIsReopened(t *testing.T) {
	simulate(t, Config{}, func(r *rig) {
		r.Inject(Rule{Fault: StallCommits})
		r.feed(2)
		r.pass(time.Hour)
		r.equal(r.Channels(defaultPipe)[0].Buffered, 2)
		r.feed(1)
		r.settle()
		r.holds("1")
	})
}

package streaming

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/emulator/store"
)

func TestRowsAndTokenCommitTogetherAfterTheAnswer(t *testing.T) {
	simulate(t, Config{}, func(r *rig) {
		token := r.feed(2)
		r.pass(DefaultCommitDelay - time.Millisecond)
		r.ok(r.send(token, 3))
		r.holds("")
		r.equal(r.committed(), nil)
		r.pass(time.Millisecond)
		r.holds("1 2")
		r.equal(r.committed(), "2")
		r.settle()
		r.holds("1 2 3")
	})
}

func TestOffsetTokensDoNotDeduplicate(t *testing.T) {
	simulate(t, Config{}, func(r *rig) {
		r.ok(r.send(r.feed(1), 1))
		r.settle()
		r.holds("1 1")
	})
}

func TestOpenFencesAndDiscardsButKeepsHistory(t *testing.T) {
	simulate(t, Config{}, func(r *rig) {
		token := r.feed(1)
		r.settle()
		before := r.status()
		token = r.ok(r.send(token, 2)).next()
		r.refused(r.openGuarded(), 409, codeUncommitted)

		r.equal(r.ok(r.openWith("C", "{}")).channel(), before)
		r.refused(r.send(token, 3), 400, codeStaleToken)
		r.settle()
		r.holds("1")

		rewound := r.ok(r.openWith("C", `{"offset_token":"0"}`)).channel()
		r.equal(rewound["last_committed_offset_token"], "0")
		r.equal(rewound["rows_inserted"], 1.0)
	})
}

func TestDropErasesTheChannelAndItsToken(t *testing.T) {
	simulate(t, Config{}, func(r *rig) {
		token := r.feed(1)
		created := r.status()["created_on_ms"]
		r.refused(r.do(http.MethodDelete, r.channelURL("C"), `{"fail_on_uncommitted_rows":true}`), 409, codeUncommitted)
		r.ok(r.do(http.MethodDelete, r.channelURL("C"), ""))
		r.refused(r.do(http.MethodDelete, r.channelURL("C"), ""), 404, "")
		r.refused(r.send(token, 2), 404, codeNoChannel)

		r.open()
		r.refused(r.send(token, 2), 400, codeStaleToken)
		r.equal(r.status()["created_on_ms"] != created, true)
		r.settle()
		r.holds("")
	})
}

func TestChannelExpiresThirtyDaysAfterItsLastRows(t *testing.T) {
	simulate(t, Config{}, func(r *rig) {
		r.feed(1)
		r.pass(channelIdleLife)
		r.equal(r.committed(), "1")
		r.settle()
		r.equal(r.status(), object(nil))
		r.equal(r.ok(r.openGuarded()).channel()["last_committed_offset_token"], nil)
	})
}

func TestPipeHoldsTwoThousandChannels(t *testing.T) {
	simulate(t, Config{}, func(r *rig) {
		for i := range 2000 {
			r.ok(r.openWith(fmt.Sprint("C", i), ""))
		}
		r.refused(r.openWith("EXTRA", ""), 400, codeLimit)
		r.ok(r.openWith("C7", ""))
		r.pass(channelIdleLife)
		r.ok(r.openWith("EXTRA", ""))
	})
}

func TestReplacedTableLosesItsChannelsButTruncateDoesNot(t *testing.T) {
	simulate(t, Config{}, func(r *rig) {
		token := r.feed(1)
		r.settle()
		token = r.ok(r.send(token, 2)).next()
		r.memory.Truncate(table)
		r.settle()
		r.holds("2")

		token = r.ok(r.send(token, 3)).next()
		r.memory.CreateTable(table)
		r.settle()
		r.refused(r.send(token, 4), 404, codeNoPipe)
		r.equal(r.ok(r.openGuarded()).channel()["last_committed_offset_token"], nil)
		r.holds("")
	})
}

func TestReplacedPipeHasNewChannelsEvenIfNoTimePasses(t *testing.T) {
	simulate(t, Config{}, func(r *rig) {
		token := r.open()
		r.memory.CreateTable(table)
		r.open()
		r.refused(r.send(token, 1), 400, codeStaleToken)
	})
}

func TestRestartKeepsTokensAndMakesWritersReopen(t *testing.T) {
	simulate(t, Config{}, func(r *rig) {
		token := r.feed(2)
		r.Close()
		r.holds("1 2")
		r.equal(r.send(token, 3).err != nil, true)

		again := newRig(r.t, Config{Store: r.memory})
		again.equal(again.status()["channel_status_code"], codeMustReopen)
		again.refused(again.send(token, 3), 409, codeMustReopen)
		again.equal(again.ok(again.openGuarded()).channel()["last_committed_offset_token"], "2")
		again.refused(again.send(token, 3), 400, codeStaleToken)
	})
}

// failingStore fails every commit.
type failingStore struct {
	*store.Memory
	err error
}

func (s failingStore) Commit(store.Pipe, store.Channel, []store.Append, time.Time) (store.Channel, error) {
	return store.Channel{}, s.err
}

func TestFailedCommitFailsTheChannelAndKeepsItsToken(t *testing.T) {
	for want, err := range map[string]error{
		"ERR_OF_THE_STORE": &store.Failure{Code: "ERR_OF_THE_STORE"},
		codePipeGone:       store.ErrNotFound,
		codeMustReopen:     fmt.Errorf("disk full"),
	} {
		memory := &store.Memory{}
		memory.CreateTable(table)
		simulate(t, Config{Store: failingStore{memory, err}}, func(r *rig) {
			token := r.feed(1)
			r.settle()
			r.equal(r.status()["channel_status_code"], want)
			r.equal(r.committed(), nil)
			r.refused(r.send(token, 2), 409, want)
		})
	}
}

// stoppedClock is always at one time, and keeps its timers for the test to run.
type stoppedClock struct {
	now    time.Time
	timers []func()
}

func (c *stoppedClock) Now() time.Time { return c.now }

func (c *stoppedClock) AfterFunc(_ time.Duration, f func()) func() bool {
	c.timers = append(c.timers, f)
	return func() bool { return false }
}

func TestInjectedClockRulesCommits(t *testing.T) {
	clock := &stoppedClock{now: time.UnixMilli(1_000_000)}
	r := newRig(t, Config{Clock: clock, CommitDelay: time.Hour})
	r.feed(1)
	r.equal(r.status()["created_on_ms"], 1e6)
	r.holds("")
	clock.now = clock.now.Add(time.Hour)
	clock.timers[0]()
	r.holds("1")
}

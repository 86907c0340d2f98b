package ingest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/emulator/store"
	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/shardlog/vfs"
	"github.com/sluice/sluice/server/internal/shard"
)

// A data folder that is put back from a backup.

var deliverySide = intake.Sides{Delivery: true}

// backUp stops the gateway, copies its folder, and starts it again.
func (w *world) backUp() (folder string) {
	w.shutDown()
	folder = w.TempDir()
	w.copyOut(folder)
	w.boot()
	return folder
}

func (w *world) restore(folder string) {
	w.shutDown()
	w.fs = vfs.NewMem(w.seed + w.boots)
	w.copyIn(folder)
	w.boot()
}

// backUpPending makes a backup in which some batches are pending, and then delivers them.
func (w *world) backUpPending(batches ...string) (folder string) {
	w.pause(deliverySide)
	for _, rows := range batches {
		w.send(plain(rows))
	}
	folder = w.backUp()
	w.resume(deliverySide)
	w.settle()
	return folder
}

// rebuild leaves a table's rows and loses its channels, as a copy that is swapped in does.
func (w *world) rebuild(table string) {
	w.snow.Flush()
	w.ok(w.tables.CreatePipe(tableName(table).DefaultPipe(), tableName(table)))
}

// resolveHalt waits for a halt, and resolves the one channel that has it.
func (w *world) resolveHalt(how intake.Resolution) (intake.Resolved, error) {
	w.Helper()
	channels := w.awaitState("orders", intake.StateHalted).Channels
	i := slices.IndexFunc(channels, func(c intake.ChannelStatus) bool { return c.State == "halted" })
	return w.gateway().ResolveChannel(w.Context(), "orders", channels[i].Name, how)
}

func (w *world) wantResolved(how intake.Resolution, want intake.Resolved) {
	w.Helper()
	got, err := w.resolveHalt(how)
	w.ok(err)
	w.equal("the outcome", got, want)
}

func withoutRowIDs(w *world) {
	w.sql.locked(func() { w.sql.replace(tableName("orders"), column("ID", "NUMBER(9,0)"), column("NOTE", "VARCHAR")) })
}

const usersTable = "streams: {orders: {}}"

func TestRestoreAfterARebuildHaltsUntilItIsVerified(t *testing.T) {
	for _, first := range []string{"", rowsOf(1)} { // With none, the backup knows of no channel.
		inWorld(t, orders(), func(w *world) {
			w.send(plain(first))
			w.settle()
			backup := w.backUpPending(rowsOf(2, 3))
			w.rebuild("orders")
			want := append(w.ids("orders"), 4)
			w.restore(backup)
			w.send(plain(rowsOf(4)))
			w.resume(deliverySide)
			w.wantResolved(intake.Verify, intake.Resolved{Found: 2})
			w.wantDelivered(want...)
		})
	}
}

func TestRestartAfterARebuildNeedsNoHelp(t *testing.T) {
	inWorld(t, orders(), func(w *world) {
		w.send(plain(rowsOf(1)))
		w.settle()
		w.pause(deliverySide)
		w.send(plain(rowsOf(2)))
		w.rebuild("orders")
		w.restart()
		w.resume(deliverySide)
		w.wantDelivered(1, 2)
	})
}

func TestTokenSettlesARestoreWithoutRowIDs(t *testing.T) {
	for how, want := range map[intake.Resolution]intake.Resolved{intake.Verify: {Found: 2}, intake.Skip: {Dropped: 2}} {
		inWorld(t, usersTable, func(w *world) {
			backup := w.backUpPending(rowsOf(1, 2))
			w.send(plain(rowsOf(3, 4, 5)))
			w.settle()
			w.restore(backup)
			w.send(plain(rowsOf(6))) // It gets the position that 3 had.
			w.restart()
			w.resume(deliverySide)
			w.wantResolved(how, want)
			w.wantDelivered(span(1, 6)...)
		}, withoutRowIDs)
	}
}

func TestRestoreAfterARebuildWithoutRowIDsAsksAPerson(t *testing.T) {
	inWorld(t, usersTable, func(w *world) {
		w.send(plain(rowsOf(1)))
		w.settle()
		backup := w.backUpPending(rowsOf(2, 3))
		w.rebuild("orders")
		w.restore(backup)
		w.send(plain(rowsOf(4)))
		w.resume(deliverySide)
		_, err := w.resolveHalt(intake.Verify)
		w.wantError(err, intake.Conflict, "no_row_id")
		w.wantResolved(intake.Skip, intake.Resolved{Dropped: 2})
		w.wantDelivered(span(1, 4)...)
	}, withoutRowIDs)
}

func TestDeferredBatchIsNotSentAgainThoughNoTokenShowsIt(t *testing.T) {
	inWorld(t, orders(growing), func(w *world) {
		w.send(plain(rowsOf(1)))
		w.settle()
		w.away.Store(true)
		w.send(plain(`{"id":2,"extra":1}`))
		backup := w.backUp()
		w.away.Store(false)
		w.wantDelivered(1, 2)
		w.rebuild("orders")
		w.restore(backup)
		w.send(plain(rowsOf(3)))
		w.wantDelivered(1, 2, 3)
		w.wantRows(intake.Rows{Received: 3, Committed: 3})
	})
}

func TestRestoredDeferredBatchIsNotSentAgainThoughSnowflakeRefusedMostOfIt(t *testing.T) {
	inWorld(t, orders(growing), func(w *world) {
		w.send(plain(`{"id":1,"note":"a"}`))
		w.settle()
		w.refuseNullNotes(true)
		w.away.Store(true)
		// Each of the first two rows fills most of a chunk, and has no note.
		large := strings.Repeat("x", shard.ChunkBytes*2/3)
		w.send(plain(fmt.Sprintf(`[{"id":2,"extra":%[1]q},{"id":3,"extra":%[1]q},{"id":4,"note":"a","extra":%[1]q}]`, large)))
		backup := w.backUp()
		w.away.Store(false)
		w.wantDelivered(1, 4)
		w.rebuild("orders")
		w.restore(backup)
		w.send(plain(`{"id":5,"note":"a"}`))
		w.wantDelivered(1, 4, 5)
		w.wantRows(intake.Rows{Received: 5, Committed: 3, Dropped: 2})
	})
}

func TestRestoredDeferredBatchHaltsItsChannelWithoutANewRow(t *testing.T) {
	inWorld(t, orders(growing), func(w *world) {
		w.send(plain(rowsOf(1)))
		w.settle()
		w.away.Store(true)
		w.send(plain(`{"id":2,"extra":1}`))
		backup := w.backUp()
		w.away.Store(false)
		w.wantDelivered(1, 2)
		w.restore(backup)
		w.wantResolved(intake.Verify, intake.Resolved{})
		w.send(plain(rowsOf(3)))
		w.wantDelivered(1, 2, 3)
	})
}

func TestLettersOfABlockedBatchAreNotSentAgainAfterTheirChannelIsResolved(t *testing.T) {
	const bad = `{"id":"bad"}` + "\n"
	settings := orders(growing, "rules: {id: {max: 100}}")
	inWorld(t, settings, func(w *world) {
		w.send(plain(rowsOf(1)))
		w.settle()
		w.away.Store(true)
		w.send(plain(bad))
		w.send(plain(`{"id":2,"extra":1}` + "\n" + rowsOf(101) + bad + bad))
		backup := w.backUp()
		w.away.Store(false)
		w.wantDelivered(1, 2)
		w.reload(orders(growing))
		letters := w.letters()
		w.replay(intake.LetterFilter{ID: letters[1].ID})
		w.wantDelivered(1, 2, 101)
		_, err := w.gateway().Purge(w.Context(), "orders", intake.LetterFilter{ID: letters[3].ID}) // As if it had never arrived.
		w.ok(err)

		w.configure("streams: {other: {create: true}}") // Its deferred rows then wait for their settings.
		w.restore(backup)
		w.wantResolved(intake.Verify, intake.Resolved{Found: 1})
		w.reload(settings)
		w.wantResolved(intake.Verify, intake.Resolved{})
		w.wantDelivered(1, 2, 101)
		var ids []string
		for _, row := range w.letterRows() {
			if !row.deleted {
				ids = append(ids, row.ID)
			}
		}
		w.equal("the letters", ids, []string{letters[0].ID, letters[2].ID, letters[3].ID})
	})
}

func TestRestoredDeferredRowThatWasReplayedIsNotStoredAgainNowThatItFits(t *testing.T) {
	for _, settings := range []string{orders(growing), orders(growing, "routes: [{table: ORDERS}]")} {
		inWorld(t, settings, func(w *world) {
			w.send(plain(rowsOf(1)))
			w.settle()
			w.away.Store(true)
			w.send(plain(`[{"id":2,"extra":1},{"id":3,"extra":1}]`))
			backup := w.backUp()
			w.sql.on(moment{statement: "add"}, func() error { return errNoPrivilege })
			w.away.Store(false)
			w.wantDelivered(1)
			w.sql.on(moment{statement: "add"}, nil)
			time.Sleep(time.Hour) // The refusal is then forgotten.
			letters := w.letters()
			w.replay(intake.LetterFilter{ID: letters[0].ID})
			w.wantDelivered(1, 2)
			w.purge(intake.LetterFilter{ID: letters[1].ID}) // As if it had never arrived.

			w.restore(backup)
			w.await(time.Minute, "the delivery", func() bool { return w.verifyHalted() == 0 && w.status("orders").Rows.Pending == 0 })
			w.equal("the table", w.ids("orders"), []int{1, 2, 3})
			w.wantRows(intake.Rows{Received: 3, Committed: 2, Deduplicated: 1})
		})
	}
}

func TestRestoredDeferredBatchThatWasReplayedWholeIsNotStoredAgain(t *testing.T) {
	inWorld(t, orders(growing, "on_bad_row: reject_batch"), func(w *world) {
		w.send(plain(rowsOf(1)))
		w.settle()
		w.away.Store(true)
		w.send(plain(`[{"id":2},{"id":3,"extra":1}]`))
		backup := w.backUp()
		w.sql.on(moment{statement: "add"}, func() error { return errNoPrivilege })
		w.away.Store(false)
		w.wantDelivered(1)
		w.sql.on(moment{statement: "add"}, nil)
		time.Sleep(time.Hour) // The refusal is then forgotten.
		w.equal("replayed letters", w.replay(intake.LetterFilter{}).Replayed, uint64(1))
		w.wantDelivered(1, 2, 3)

		w.restore(backup)
		w.await(time.Minute, "the delivery", func() bool { return w.verifyHalted() == 0 && w.status("orders").Rows.Pending == 0 })
		w.equal("the table", w.ids("orders"), []int{1, 2, 3})
		w.wantRows(intake.Rows{Received: 3, Committed: 1, Deduplicated: 2})
	})
}

func TestLetterThatWasReplayedSinceTheBackupDoesNotComeBack(t *testing.T) {
	for _, settings := range []string{"dead_letter_original: true", "dead_letter_original: sealed"} {
		inWorld(t, orders(settings), func(w *world) {
			backup := w.backUpPending(`{"id":1,"extra":1}`)
			w.reload(orders(settings, growing))
			w.replay(intake.LetterFilter{})
			w.settle()
			w.restore(backup)
			w.resume(deliverySide)
			w.wantResolved(intake.Verify, intake.Resolved{Found: 1})
			w.replay(intake.LetterFilter{})
			w.wantDelivered(1)
		})
	}
}

func TestRestoredLettersAreNotReplayedBeforeTheirChannelHasOpened(t *testing.T) {
	inWorld(t, orders(), func(w *world) {
		backup := w.backUpPending(`{"id":1,"extra":1}`)
		w.configure(orders(growing))
		w.restore(backup)
		_, err := w.gateway().Replay(w.Context(), "orders", intake.ReplayRequest{})
		w.wantError(err, intake.Unavailable, "dead_letters_unavailable")
	})
}

// refuseNullNotes makes Snowflake refuse rows with no note, which the gateway does not know.
func (w *world) refuseNullNotes(refuse bool) {
	w.ok(w.tables.DropColumn(tableName("orders"), "NOTE"))
	w.ok(w.tables.AddColumns(tableName("orders"), store.Column{Name: "NOTE", NotNull: refuse}))
}

const oneOfTwoNoted = `{"id":1,"note":"a"}` + "\n" + `{"id":2}` + "\n"

func TestVerifyCountsARefusedRowOnce(t *testing.T) {
	inWorld(t, orders(), func(w *world) {
		w.send(plain(`{"id":0,"note":"a"}`))
		w.settle()
		w.refuseNullNotes(true)
		w.restore(w.backUpPending(oneOfTwoNoted))
		w.resume(deliverySide)
		w.wantResolved(intake.Verify, intake.Resolved{Found: 1, Dropped: 1})
		w.send(plain(`{"id":3,"note":"a"}`))
		w.wantDelivered(0, 1, 3)
		time.Sleep(time.Minute)
		w.wantRows(intake.Rows{Received: 4, Committed: 3, Dropped: 1})
	})
}

func TestVerifySendsMissingRowsThatComeBeforeFoundOnes(t *testing.T) {
	inWorld(t, orders(), func(w *world) {
		w.send(plain(`{"id":0,"note":"a"}`))
		w.settle()
		w.refuseNullNotes(true)
		backup := w.backUpPending(rowsOf(1), `{"id":2,"note":"a"}`)
		w.refuseNullNotes(false)
		w.restore(backup)
		w.resume(deliverySide)
		w.wantResolved(intake.Verify, intake.Resolved{Found: 1, Resent: 1})
		w.restart()
		w.send(plain(rowsOf(3)))
		w.wantDelivered(0, 2, 1, 3)
		w.wantRows(intake.Rows{Received: 4, Committed: 4})
	})
}

func TestRowThatSnowflakeRefusedCanBeSentAgainUnderDedupe(t *testing.T) {
	inWorld(t, orders("dedupe: {key: [id]}"), func(w *world) {
		w.send(plain(`{"id":0,"note":"a"}`))
		w.settle()
		w.refuseNullNotes(true)
		w.restart()
		w.send(plain(oneOfTwoNoted))
		w.wantDelivered(0, 1)
		w.refuseNullNotes(false)
		time.Sleep(time.Minute) // For a checkpoint.
		w.crash()
		w.equal("known keys", w.send(plain(oneOfTwoNoted)).Deduplicated, uint32(1))
		w.wantDelivered(0, 1, 2)
	})
}

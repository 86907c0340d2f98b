package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// operate runs a command against the gateway, and fails the test unless it ends
// with this code and prints all of these texts.
func operate(t *testing.T, g *Gateway, command string, code int, texts ...string) Outcome {
	t.Helper()
	got := Run(t, append(strings.Fields(command), "--url", g.URL)...)
	for _, text := range texts {
		if !strings.Contains(got.Stdout+got.Stderr, text) {
			t.Errorf("sluice %s did not print %q:\n%s%s", command, text, got.Stdout, got.Stderr)
		}
	}
	if got.Code != code {
		t.Fatalf("sluice %s: exit %d, want %d\n%s%s", command, got.Code, code, got.Stdout, got.Stderr)
	}
	return got
}

func TestDeadLettersAreListedReplayedOnceAndPurged(t *testing.T) {
	t.Parallel()
	snowflake := StartEmulator(t)
	snowflake.SQL(`CREATE TABLE t (id INT, amount NUMBER(3,0))`)
	g := StartGateway(t, snowflake.Account, "streams: {t: {}}")
	operate(t, g, "dlq list t", 0, "no dead letters")

	var body strings.Builder
	const fixable = 1200 // More than a page.
	for id := range fixable {
		fmt.Fprintf(&body, "{\"id\":%d,\"note\":\"n\"}\n", id)
	}
	body.WriteString("{\"id\":-1,\"note\":\"n\",\"amount\":1000}\n\x1b[2J\xff\n")
	g.Post("t", body.String(), "Sluice-Producer", "p", "Sluice-Sequence", "1")
	operate(t, g, "dlq list t", 0, "1201", "unknown_field")
	operate(t, g, "dlq show t --limit 1", 0, `{"id":0,"note":"n"}`, "row 1 of batch 1 from p", "There are more")
	letters := DecodeRows(t, operate(t, g, "dlq list t --format json", 0, `"original_base64":"G1sySv8="`).Stdout)
	if len(letters) != fixable+2 {
		t.Fatalf("listed %d letters, want %d", len(letters), fixable+2)
	}

	snowflake.SQL(`ALTER TABLE t ADD COLUMN note TEXT`)
	var terminals sync.WaitGroup
	for range 2 {
		terminals.Go(func() { Run(t, "dlq", "replay", "t", "--url", g.URL) })
	}
	terminals.Wait()
	g.Restart()
	operate(t, g, "dlq replay t", 2, "0 dead letters replayed, 2 refused again")
	operate(t, g, "dlq list t --column amount", 0, "out_of_range")
	if counts := g.Settle("t"); counts != (Counts{Received: fixable + 2, Committed: fixable, DeadLettered: 2}) {
		t.Errorf("after the replays: %+v", counts)
	}
	if got := g.Value(`SELECT COUNT(*) || ' ' || COUNT(DISTINCT id) FROM t WHERE note = 'n'`); got != "1200 1200" {
		t.Errorf("rows and distinct ids: %s", got)
	}

	operate(t, g, "dlq purge t", 1, "--yes")
	operate(t, g, "dlq purge t no-such-id --yes", 1, "has no dead letter no-such-id")
	operate(t, g, "dlq purge t --code out_of_range --yes", 0, "1 dead letter purged")
	if counts := g.Settle("t"); counts.DeadLettered != 1 || counts.Dropped != 1 || g.Value(`SELECT COUNT(*) FROM sluice_dead_letters`) != "1" {
		t.Errorf("after the purge: %+v", counts)
	}
}

func TestAPauseHoldsItsSideAcrossARestart(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, StartEmulator(t).Account, `streams: {"*": {create: true}}`)
	operate(t, g, "status", 0, "no streams yet")
	g.Post("t?wait=committed", `{"id":1}`, "Sluice-Producer", "p", "Sluice-Sequence", "1")
	operate(t, g, "stream pause t --delivery", 0, "intake running, delivery paused")
	g.Post("t", `{"id":2}`)
	operate(t, g, "stream pause t --intake", 0, "intake paused, delivery paused, 1 row pending")
	g.Restart()
	if a, err := g.TryPost(t.Context(), "t", `{"id":3}`); err != nil || a.Code != "paused" || !a.Retryable {
		t.Errorf("while paused: %+v, %v", a, err)
	}
	operate(t, g, "status t", 0, "t is paused", "sluice stream resume t")
	operate(t, g, "stream resume t", 0, "intake running, delivery running")
	operate(t, g, "stream reset-producer t p", 0, "forgotten")
	g.Post("t", `{"id":3}`, "Sluice-Producer", "p", "Sluice-Sequence", "1")
	if counts := g.Settle("t"); counts.Committed != 3 {
		t.Errorf("after resuming: %+v", counts)
	}
	operate(t, g, "status nonesuch", 1, "does not exist yet")
}

// Restoring a data folder from a backup leaves Snowflake ahead of the log.
func TestARestoredBackupHaltsUntilItIsVerified(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, StartEmulator(t).Account, `streams: {t: {create: true}}`)
	g.Post("t?wait=committed", `{"id":1}`)
	operate(t, g, "channel resolve t --verify", 1, "no halted channel")
	operate(t, g, "stream pause t --delivery", 0)
	g.Post("t", "{\"id\":2}\n{\"id\":3}")
	g.Stop()
	backup := t.TempDir()
	if err := os.CopyFS(backup, os.DirFS(g.Dir)); err != nil {
		t.Fatal(err)
	}
	g.Start()
	operate(t, g, "stream resume t", 0)
	g.Settle("t")
	g.Stop()
	if err := errors.Join(os.RemoveAll(g.Dir), os.CopyFS(g.Dir, os.DirFS(backup))); err != nil {
		t.Fatal(err)
	}

	g.Start()
	g.Post("t", `{"id":4}`)
	operate(t, g, "stream resume t", 0)
	Eventually(t, "the halt", func() bool { return g.Status("t").State == "halted" })
	operate(t, g, "status", 2, "is halted", "Cause:", "sluice channel resolve t", "doubled")
	operate(t, g, "channel resolve t", 1, "choose one")
	operate(t, g, "channel resolve t --verify", 0, "2 found in the table")
	g.Settle("t")
	if got := g.Value(`SELECT LISTAGG(id, ',') WITHIN GROUP (ORDER BY id) FROM t`); got != "1,2,3,4" {
		t.Errorf("the table has %s", got)
	}
}

func TestMendingATableLetsAReplayThroughAndRaisesNoAlarm(t *testing.T) {
	t.Parallel()
	g := StartDev(t, "streams: {u: {}, v: {create: true, on_new_field: add}}")
	alarms := func(stream string) string {
		var status struct{ Alarms []string }
		g.Get("/v1/streams/"+stream, &status)
		return strings.Join(status.Alarms, "\n")
	}
	g.SQL("CREATE TABLE u (s VARCHAR(2))")
	equal(t, "rejected", g.Post("u?wait=committed", `{"s":"long"}`).Rejected, 1)
	g.SQL("ALTER TABLE u ALTER COLUMN s SET DATA TYPE VARCHAR(20)")
	operate(t, g, "dlq replay u", 0)
	g.Settle("u")
	equal(t, "the row and the alarms", []string{g.Value("SELECT s FROM u"), alarms("u")}, []string{"long", ""})

	g.Post("v?wait=committed", `{"id":1,"s":"text"}`)
	g.SQL("ALTER TABLE v DROP COLUMN s; ALTER TABLE v ADD COLUMN s NUMBER")
	operate(t, g, "dlq replay v", 0)
	contains(t, alarms("v"), "from outside")
}

func TestSegmentCutShortAfterACleanStopIsDamage(t *testing.T) {
	t.Parallel()
	g := StartDev(t, "")
	g.Post("l?wait=committed", `{"m":"FIRST"}`)
	operate(t, g, "stream pause l --delivery", 0)
	g.Post("l", `{"m":"LAST"}`)
	g.Stop()
	segments := must(filepath.Glob(filepath.Join(g.Dir, "log", "rows-0-l", "*.seg")))
	last := segments[len(segments)-1]
	succeed(t, os.Truncate(last, int64(bytes.Index(must(os.ReadFile(last)), []byte("LAST")))))
	equal(t, "inspect's exit code", Run(t, "log", "inspect", "--data", g.Dir).Code, 2)
}

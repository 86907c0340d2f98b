package e2e

import (
	"errors"
	"fmt"
	"os"
	"testing"
)

// sendThroughHalts runs a send into a restored gateway, and returns once its rows are delivered.
func sendThroughHalts(t *testing.T, g *Gateway, send string, says ...string) {
	t.Helper()
	operate(t, g, send, 0, says...)
	awaitStream(t, g, "t", "has delivered what it was sent", func(s sourcedStatus) bool {
		if s.State == "halted" {
			operate(t, g, "channel resolve t --verify", 0)
		}
		return s.Rows.Pending == 0 && s.State == "active"
	})
}

func TestSendStoresNoRowTwiceAfterTheDataFolderIsRestoredOrLost(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, StartEmulator(t).Account, "streams: {t: {create: true, on_new_field: add, columns: {id: INT}}}")
	grows, later := WriteFile(t, "grows.ndjson", numberedRows(1, 5)), WriteFile(t, "later.ndjson", numberedRows(9, 12)+`{"id":"bad"}`+"\n")
	write := func(path, rows string) { succeed(t, os.WriteFile(path, []byte(rows), 0o600)) }
	operate(t, g, "send t --wait "+grows, 0, "5 rows accepted")
	g.Stop()
	backup := t.TempDir()
	succeed(t, os.CopyFS(backup, os.DirFS(g.Dir)))

	g.Start()
	write(grows, numberedRows(1, 8))
	send := "send t " + grows + " " + later
	operate(t, g, send+" --wait", 2, "7 rows accepted")
	Eventually(t, "the letter is delivered", func() bool { return g.Value("SELECT COUNT(*) FROM SLUICE_DEAD_LETTERS") == "1" })
	g.Stop()
	g.SQL("DELETE FROM t WHERE id = 10") // As if it had been on its way when the folder was lost.
	succeed(t, errors.Join(os.RemoveAll(g.Dir), os.CopyFS(g.Dir, os.DirFS(backup))))
	g.Start()
	write(grows, numberedRows(1, 8)+numberedRows(13, 13))
	sendThroughHalts(t, g, "send t "+grows, "1 row accepted", "3 filtered or deduplicated", "Snowflake has already")
	g.Restart() // The other file is still known to be behind.
	sendThroughHalts(t, g, send, "1 row accepted", "4 filtered or deduplicated")
	equal(t, "after the restore", idsOf(g, "t"), "13 rows, 13 ids")

	g.Stop()
	succeed(t, os.RemoveAll(g.Dir))
	g.Start()
	sendThroughHalts(t, g, "send t "+grows, "0 rows accepted", "9 filtered or deduplicated")
	write(later, numberedRows(14, 14))
	operate(t, g, send, 1, "not the file that was sent", "--replaced")
	sendThroughHalts(t, g, send+" --replaced", "1 row accepted")
	equal(t, "after the loss", idsOf(g, "t"), "14 rows, 14 ids")
	equal(t, "the dead letters", g.Value("SELECT COUNT(*) FROM SLUICE_DEAD_LETTERS"), "1")
}

// sentRecord returns what the gateway has noted about its questions to the tables of stream t.
func sentRecord(g *Gateway) string {
	var status struct {
		OffsetToken string `json:"offset_token"`
	}
	g.Get("/v1/streams/t/producers/sluice:sent-files", &status)
	return status.OffsetToken
}

func TestSendNeedsNoWarehouseAfterARestartAndNoSnowflakeUnlessRestored(t *testing.T) {
	t.Parallel()
	snowflake := StartEmulator(t)
	g := StartGateway(t, snowflake.Account, "streams: {t: {create: true, on_new_field: add}, u: {create: true, on_new_field: add}}")
	file := func(id int) string { return " --retry-for 1ms " + WriteFile(t, "a.ndjson", numberedRows(id, id)) }
	operate(t, g, "send t --wait"+file(1), 0)
	asked := sentRecord(g)
	g.Stop()
	backup := t.TempDir()
	succeed(t, os.CopyFS(backup, os.DirFS(g.Dir)))
	g.Start()
	operate(t, g, "send t --wait"+file(2), 0)
	equal(t, "the record after a restart", sentRecord(g), asked)

	snowflake.Stop()
	g.Kill()
	g.Start()
	operate(t, g, "send t"+file(3), 0, "1 row accepted")
	operate(t, g, "send u"+file(1), 0, "1 row accepted")
	snowflake.Start()
	g.Settle("t")
	equal(t, "after the outage", idsOf(g, "t"), "3 rows, 3 ids")

	// A halt shows the restore, and so does its having been resolved.
	g.Stop()
	succeed(t, errors.Join(os.RemoveAll(g.Dir), os.CopyFS(g.Dir, os.DirFS(backup))))
	g.Start()
	sendThroughHalts(t, g, "send t --again"+file(4))
	snowflake.Stop()
	g.Kill()
	g.Start()
	operate(t, g, "send t"+file(5), 1, "unknown whether Snowflake has its rows", "--again", "0 rows accepted")
}

func TestSendAsksAgainAfterAStartIfATableCouldNotBeSearched(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, StartEmulator(t).Account, "streams: {t: {}}")
	g.SQL("CREATE TABLE t (id INT)")
	g.Restart()
	file := func(id int) string { return WriteFile(t, "a.ndjson", fmt.Sprintf(`{"id":%d}`+"\n", id)) }
	operate(t, g, "send t --wait "+file(1), 0)
	unsearched := sentRecord(g)
	g.SQL("ALTER TABLE t ADD COLUMN _SLUICE_ROW VARCHAR")
	g.Restart()
	operate(t, g, "send t --wait "+file(2), 0)
	equal(t, "the tables were asked again", sentRecord(g) != unsearched, true)
}

func TestSendRidesOutAnOutageThoughItsTableHasNoMarksAndWasOnceReplaced(t *testing.T) {
	t.Parallel()
	snowflake := StartEmulator(t)
	g := StartGateway(t, snowflake.Account, "streams: {t: {}}")
	g.SQL("CREATE TABLE t (id INT)")
	g.Restart()
	file := func(id int) string {
		return " --retry-for 1ms " + WriteFile(t, "a.ndjson", fmt.Sprintf(`{"id":%d}`+"\n", id))
	}
	operate(t, g, "send t --wait"+file(1), 0)
	g.Stop()
	g.SQL("CREATE OR REPLACE TABLE t (id INT)")
	g.Start()
	operate(t, g, "send t --wait"+file(2), 0)
	g.Restart()
	operate(t, g, "send t --wait"+file(3), 0)

	snowflake.Stop()
	g.Kill()
	g.Start()
	operate(t, g, "send t"+file(4), 0, "1 row accepted")
}

func TestSendFindsARestoreByAChannelThatTheBackupNeverUsed(t *testing.T) {
	t.Parallel()
	const routes = `streams: {t: {create: true, on_new_field: add, routes: [{when: "id < 10", table: low}, {table: high}]}}`
	for name, c := range map[string]struct {
		config, rows, table string
		exit                int
	}{
		"that of the letters": {"streams: {t: {create: true, on_new_field: add, columns: {id: INT}}}", `{"id":"bad"}` + "\n", "SLUICE_DEAD_LETTERS", 2},
		"that of a route":     {routes, numberedRows(10, 10), "high", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := StartGateway(t, StartEmulator(t).Account, c.config)
			operate(t, g, "send t --wait "+WriteFile(t, "a.ndjson", numberedRows(1, 1)), 0)
			g.Stop()
			backup, send := t.TempDir(), "send t "+WriteFile(t, "b.ndjson", c.rows)
			succeed(t, os.CopyFS(backup, os.DirFS(g.Dir)))
			g.Start()
			operate(t, g, send+" --wait", c.exit)
			g.Stop()
			equal(t, "what was delivered", g.Value("SELECT COUNT(*) FROM "+c.table), "1")
			succeed(t, errors.Join(os.RemoveAll(g.Dir), os.CopyFS(g.Dir, os.DirFS(backup))))
			g.Start()
			operate(t, g, send, 0, "0 rows accepted", "1 filtered or deduplicated")
		})
	}
}

func TestSendLeavesMarksOutOfANarrowRowID(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, StartEmulator(t).Account, "streams: {t: {on_new_field: ignore}}")
	g.SQL("CREATE TABLE t (id INT, _SLUICE_ROW VARCHAR(40))")
	operate(t, g, "send t --wait "+WriteFile(t, "a.ndjson", numberedRows(1, 2)), 0, "2 rows accepted")
	equal(t, "the table", idsOf(g, "t"), "2 rows, 2 ids")
}

func TestSendRidesOutAnOutageBesideOtherStreams(t *testing.T) {
	t.Parallel()
	const byRows = `t: {create: true, on_new_field: add, routes: [{table_from: "'LOW'"}]}`
	for name, c := range map[string]struct{ first, then string }{
		"one that shares its table":          {"u: " + intoOrders, "u: " + intoOrders + ", t: " + intoOrders},
		"one that has gone, with table_from": {"u: " + intoOrders, byRows},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			snowflake := StartEmulator(t)
			g := StartGateway(t, snowflake.Account, "streams: {"+c.first+"}")
			file := func(id int) string { return " --retry-for 1ms " + WriteFile(t, "a.ndjson", numberedRows(id, id)) }
			operate(t, g, "send u --wait"+file(1), 0)
			reloadWith(t, g, "streams: {"+c.then+"}")
			g.Restart()
			operate(t, g, "send t --wait"+file(2), 0)
			snowflake.Stop()
			g.Kill()
			g.Start()
			operate(t, g, "send t"+file(3), 0, "1 row accepted")
		})
	}
}

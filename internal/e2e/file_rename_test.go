package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

// renamedSource has a source and a stream of any names load the table ORDERS.
func renamedSource(place watchedPlace, source, stream, more string) string {
	return fmt.Sprintf("file_sources: {%s: {stream: %s, interval: 100ms, %s, %s}}\n", source, stream, place.settings, more) +
		fmt.Sprintf("streams: {%s: {table: ORDERS, create: true, on_new_field: add}}\ndelivery: {schema_refresh: 1s}", stream)
}

func reloadWith(t *testing.T, g *Gateway, config string) {
	t.Helper()
	succeed(t, os.WriteFile(g.ConfigFile, []byte(config), 0o600))
	operate(t, g, "reload", 0)
}

func ordersIDs(g *Gateway) string {
	return g.Value("SELECT COUNT(*) || ' rows, ' || COUNT(DISTINCT id) || ' ids' FROM orders")
}

// awaitLastID waits until a source has no more to load and ORDERS has that id, and returns what the table then holds.
func awaitLastID(t *testing.T, g *Gateway, stream string, last int) string {
	t.Helper()
	awaitStream(t, g, stream, fmt.Sprint("has loaded id ", last), func(s sourcedStatus) bool {
		return s.Rows.Committed > 0 && g.Value("SELECT MAX(id) FROM orders") == fmt.Sprint(last)
	})
	awaitStream(t, g, stream, "has no lag", func(s sourcedStatus) bool { return s.Sources[0].Lag == 0 && s.Rows.Pending == 0 })
	return ordersIDs(g)
}

func TestRenamedFileSourceAndStreamLoadNoRowAgain(t *testing.T) {
	t.Parallel()
	place, _ := watchedFolder(t)
	place.put("done.csv", idsCSV(1, 2))
	place.put("grows.csv", idsCSV(3, 3))
	g := StartGateway(t, StartEmulator(t).Account, renamedSource(place, "drop", "first", ""))
	awaitLastID(t, g, "first", 3)
	g.SQL("DELETE FROM orders WHERE id = 1") // So the marks alone would not do.

	last := 3
	for _, names := range [][2]string{{"drop", "second"}, {"inbox", "second"}, {"tray", "third"}, {"drop", "first"}} {
		reloadWith(t, g, renamedSource(place, names[0], names[1], ""))
		last++
		place.put("grows.csv", idsCSV(3, last))
		equal(t, fmt.Sprint("under the names ", names), awaitLastID(t, g, names[1], last), fmt.Sprintf("%d rows, %[1]d ids", last-1))
	}

	// Another table is no rename.
	reloadWith(t, g, strings.Replace(renamedSource(place, "drop", "copies", ""), "ORDERS", "COPIES", 1))
	awaitStream(t, g, "copies", "has loaded every file", func(s sourcedStatus) bool { return s.Rows.Committed == last })
}

func TestRenamedFileSourceNoticesATableThatWasDroppedBefore(t *testing.T) {
	t.Parallel()
	for _, stream := range []string{"first", "second"} {
		t.Run(stream, func(t *testing.T) {
			t.Parallel()
			place, _ := watchedFolder(t)
			place.put("a.csv", idsCSV(1, 3))
			g := StartGateway(t, StartEmulator(t).Account, renamedSource(place, "drop", "first", ""))
			isBlocked := func(s sourcedStatus) bool { return strings.Contains(s.Cause, "dropped or replaced") }
			awaitLastID(t, g, "first", 3)
			place.put("b.csv", idsCSV(4, 4))
			awaitLastID(t, g, "first", 4) // It has then seen the table.
			g.SQL("CREATE OR REPLACE TABLE orders LIKE orders")
			awaitStream(t, g, "first", "has noticed", isBlocked)

			reloadWith(t, g, renamedSource(place, "inbox", stream, "on_dropped: resend"))
			equal(t, "the table", awaitLastID(t, g, stream, 4), "4 rows, 4 ids")

			// The first names last knew the table as dropped, but that has been dealt with.
			reloadWith(t, g, renamedSource(place, "drop", "first", ""))
			place.put("c.csv", idsCSV(5, 5))
			equal(t, "after the undoing", awaitLastID(t, g, "first", 5), "5 rows, 5 ids")
			equal(t, "the state", g.Status("first").State, "active")
		})
	}
}

func TestSendToARenamedStreamStoresNoRowAgain(t *testing.T) {
	t.Parallel()
	for name, tables := range map[string]string{"one table": "table: ORDERS", "routes": "routes: [{table: ORDERS}]"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			named := func(stream string) string {
				return fmt.Sprintf("streams: {%s: {create: true, on_new_field: add, %s}}", stream, tables)
			}
			g := StartGateway(t, StartEmulator(t).Account, named("first"))
			done, grows := WriteFile(t, "done.ndjson", numberedRows(1, 2)), WriteFile(t, "grows.ndjson", numberedRows(3, 3))
			operate(t, g, "send first --wait "+done+" "+grows, 0, "3 rows accepted")
			succeed(t, os.Rename(done, done+".ndjson"))
			files := " --wait " + done + ".ndjson " + grows
			for i, stream := range []string{"second", "third", "first"} {
				reloadWith(t, g, named(stream))
				succeed(t, os.WriteFile(grows, []byte(numberedRows(3, 4+i)), 0o600))
				operate(t, g, "send "+stream+files, 0, "1 row accepted")
			}
			equal(t, "after the renames", ordersIDs(g), "6 rows, 6 ids")

			g.SQL("DROP TABLE orders")
			reloadWith(t, g, named("fourth"))
			operate(t, g, "send fourth"+files, 1, "dropped or replaced")
			operate(t, g, "send fourth --dropped resend"+files, 0, "6 rows accepted")
		})
	}
}

func TestAClusterLoadsNoFileAgainUnderNewNames(t *testing.T) {
	t.Parallel()
	place, _ := watchedFolder(t)
	place.put("a.csv", idsCSV(1, 2))
	f := startFleet(t, startFakeKafka(t), renamedSource(place, "drop", "first", ""))
	file := " --wait " + WriteFile(t, "b.csv", idsCSV(3, 3))
	awaitLastID(t, f.next(), "first", 2)
	operate(t, f.next(), "send first"+file, 0, "1 row accepted")
	operate(t, f.next(), "stream pause first --intake", 0)
	f.config = renamedSource(place, "inbox", "second", "")
	f.each(func(g *Gateway) { reloadWith(t, g, f.settings()) })
	place.put("a.csv", idsCSV(1, 2)+"4,more\n")
	f.each(func(g *Gateway) { operate(t, g, "send second"+file, 0, "0 rows accepted") })
	equal(t, "the table", awaitLastID(t, f.next(), "second", 4), "4 rows, 4 ids")
}

func TestSendWaitsForAFormerStreamEvenIfThatIsDeclaredAgain(t *testing.T) {
	t.Parallel()
	const settings = "{table: ORDERS, create: true, on_new_field: add}"
	g := StartGateway(t, StartEmulator(t).Account, "streams: {first: "+settings+"}")
	file := " " + WriteFile(t, "a.ndjson", numberedRows(1, 2))
	operate(t, g, "stream pause first --delivery", 0)
	operate(t, g, "send first"+file, 0, "2 rows accepted")
	reloadWith(t, g, "streams: {second: "+settings+"}")
	operate(t, g, "send second --retry-for 1ms"+file, 1, "stream first has loaded files into the same table, and still has pending rows")

	reloadWith(t, g, "streams: {first: "+settings+", second: "+settings+"}")
	operate(t, g, "stream resume first", 0)
	operate(t, g, "send second --wait"+file, 0, "0 rows accepted")
	equal(t, "the table", ordersIDs(g), "2 rows, 2 ids")
}

func TestSendFindsWhatAFormerNameHasForgottenInARestore(t *testing.T) {
	t.Parallel()
	named := func(stream string) string {
		return fmt.Sprintf("streams: {%s: {table: ORDERS, create: true, on_new_field: add}}", stream)
	}
	g := StartGateway(t, StartEmulator(t).Account, named("first"))
	file := WriteFile(t, "a.ndjson", "")
	sendUpTo := func(stream string, last int) {
		succeed(t, os.WriteFile(file, []byte(numberedRows(1, last)), 0o600))
		operate(t, g, "send "+stream+" "+file, 0, "1 row accepted")
	}
	sendUpTo("first", 1)
	g.Settle("first")
	g.Stop()
	backup := t.TempDir()
	succeed(t, os.CopyFS(backup, os.DirFS(g.Dir)))
	g.Start()
	sendUpTo("first", 2)
	reloadWith(t, g, named("second"))
	sendUpTo("second", 3)
	g.Settle("second")
	g.Stop()

	succeed(t, errors.Join(os.RemoveAll(g.Dir), os.CopyFS(g.Dir, os.DirFS(backup))))
	g.Start()
	sendUpTo("second", 4)
}

const intoOrders = "{table: ORDERS, create: true, on_new_field: add}"

func TestASecondStreamLoadsTheFilesOfOneWhoseSourceWasRenamed(t *testing.T) {
	t.Parallel()
	place, _ := watchedFolder(t)
	place.put("a.csv", idsCSV(1, 2))
	g := StartGateway(t, StartEmulator(t).Account, renamedSource(place, "drop", "first", ""))
	awaitLastID(t, g, "first", 2)
	reloadWith(t, g, fmt.Sprintf("streams: {first: %[1]s, second: %[1]s}\nfile_sources:\n"+
		"  inbox: {stream: first, interval: 100ms, %[2]s}\n  copies: {stream: second, pattern: '*.csv', interval: 100ms, %[2]s}", intoOrders, place.settings))
	place.put("b.csv", idsCSV(3, 3))
	awaitLastID(t, g, "first", 3)
	equal(t, "the table", awaitLastID(t, g, "second", 3), "6 rows, 3 ids")
}

func TestOneOfTwoSourcesForAPlaceMovesToAnotherStream(t *testing.T) {
	t.Parallel()
	place, _ := watchedFolder(t)
	place.put("a.csv", idsCSV(1, 1))
	place.put("b.csv", idsCSV(2, 2))
	feeding := func(stream string) string {
		return fmt.Sprintf("streams: {first: %[1]s, second: %[1]s}\nfile_sources:\n"+
			"  a: {stream: first, pattern: 'a*', interval: 100ms, %[2]s}\n  b: {stream: %[3]s, pattern: 'b*', interval: 100ms, %[2]s}", intoOrders, place.settings, stream)
	}
	g := StartGateway(t, StartEmulator(t).Account, feeding("first"))
	awaitStream(t, g, "first", "has loaded both files", func(s sourcedStatus) bool { return s.Rows.Committed == 2 })
	g.Stop()
	backup := t.TempDir()
	succeed(t, os.CopyFS(backup, os.DirFS(g.Dir)))
	g.Start()
	place.put("b.csv", idsCSV(2, 3))
	awaitLastID(t, g, "first", 3)
	reloadWith(t, g, feeding("second"))
	place.put("b.csv", idsCSV(2, 4))
	equal(t, "the table", awaitLastID(t, g, "second", 4), "4 rows, 4 ids")

	// The backup lacks the position of id 3, whose mark is made from the first name.
	g.Stop()
	succeed(t, errors.Join(os.RemoveAll(g.Dir), os.CopyFS(g.Dir, os.DirFS(backup)), os.WriteFile(g.ConfigFile, []byte(feeding("second")), 0o600)))
	place.put("b.csv", idsCSV(2, 5))
	g.Start()
	awaitStream(t, g, "second", "has halted", func(s sourcedStatus) bool { return s.State == "halted" })
	operate(t, g, "channel resolve second --verify", 0)
	equal(t, "after a restore", awaitLastID(t, g, "second", 5), "5 rows, 5 ids")
}

func TestSendStopsWaitingForAFormerStreamThatIsRemoved(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, StartEmulator(t).Account, "streams: {first: "+intoOrders+"}")
	old, later := " "+WriteFile(t, "a.ndjson", numberedRows(1, 1)), " --wait "+WriteFile(t, "b.ndjson", numberedRows(2, 2))
	operate(t, g, "stream pause first --delivery", 0)
	operate(t, g, "send first"+old, 0, "1 row accepted")
	reloadWith(t, g, "streams: {second: "+intoOrders+"}")
	operate(t, g, "send second --retry-for 1ms"+old, 1, "still has pending rows")
	operate(t, g, "stream resume first", 0)
	g.Settle("first")
	operate(t, g, "stream remove first", 0)
	operate(t, g, "send second --wait "+WriteFile(t, "c.ndjson", numberedRows(3, 3)), 0, "1 row accepted")

	reloadWith(t, g, "streams: {first: "+intoOrders+", second: "+intoOrders+"}")
	operate(t, g, "send first"+later, 0, "1 row accepted")
	operate(t, g, "send second"+later, 0, "1 row accepted")
}

func TestAFormerNameThatIsInUseAgainIsAStreamOfItsOwn(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, StartEmulator(t).Account, "streams: {first: "+intoOrders+"}")
	old, later := " --wait "+WriteFile(t, "a.ndjson", numberedRows(1, 1)), " --wait "+WriteFile(t, "b.ndjson", numberedRows(2, 2))
	operate(t, g, "send first"+old, 0, "1 row accepted")
	reloadWith(t, g, "streams: {second: "+intoOrders+"}")
	operate(t, g, "send second"+old, 0, "0 rows accepted")
	reloadWith(t, g, "streams: {first: "+intoOrders+", second: "+intoOrders+"}")
	operate(t, g, "send first"+later, 0, "1 row accepted")
	operate(t, g, "send second"+later, 0, "1 row accepted")
}

func TestARowThatWasRefusedForAForeignTableMakesNoRename(t *testing.T) {
	t.Parallel()
	const byName, byRows = "by_name: " + intoOrders, `by_rows: {create: true, on_new_field: add, routes: [{table_from: kind}]}`
	for _, c := range [][2]string{{byName, byRows}, {byRows, byName}} {
		old, _, _ := strings.Cut(c[0], ":")
		stream, _, _ := strings.Cut(c[1], ":")
		t.Run(stream, func(t *testing.T) {
			t.Parallel()
			snowflake := StartEmulator(t)
			g := StartGateway(t, snowflake.Account, "streams: {"+c[0]+"}")
			g.SQL("CREATE TABLE IF NOT EXISTS orders (id INT, kind VARCHAR)")
			file := " --wait " + WriteFile(t, "a.ndjson", `{"id":1,"kind":"other"}`+"\n")
			nameOrders := func() { // In an outage the row is taken before its table is known to be foreign.
				snowflake.Stop()
				operate(t, g, "send by_rows --again "+WriteFile(t, "b.ndjson", `{"id":2,"kind":"orders"}`+"\n"), 0)
				snowflake.Start()
				awaitStream(t, g, "by_rows", "has refused the row", func(s sourcedStatus) bool { return s.Rows.DeadLettered == 1 })
			}
			operate(t, g, "send "+old+file, 0, "1 row accepted")
			if old == "by_rows" {
				nameOrders()
			}
			reloadWith(t, g, "streams: {"+c[1]+"}")
			if stream == "by_rows" {
				nameOrders()
			}
			operate(t, g, "send "+stream+file, 0, "1 row accepted")
		})
	}
}

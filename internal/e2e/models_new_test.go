package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"
)

// generate writes a model, and applies it once it has passed lint.
func (p project) generate(command string) {
	p.t.Helper()
	p.expect(0, command, "Wrote ")
	p.expect(0, "lint --strict")
	p.expect(0, "apply")
}

const changeStream = "streams: {products: {create: true, on_new_field: add, widen: true, format: debezium}}"

func TestCurrentStateOfARecordedChangeLogIsTheSameInAnyOrder(t *testing.T) {
	t.Parallel()
	log, err := os.ReadFile(SharedFile(t, "data/debezium/mysql-products.ndjson"))
	if err != nil {
		t.Fatal(err)
	}
	p := startProject(t, `streams: {"*": {create: true, on_new_field: add, widen: true, format: debezium}}`)
	for seed := range uint64(3) {
		stream := fmt.Sprint("products", seed)
		p.send(stream, shuffled(rand.New(rand.NewPCG(seed, 0)), strings.Split(strings.TrimSpace(string(log)), "\n")))
		p.generate(fmt.Sprintf("new current-state --stream %s --key ID --name NOW%d", stream, seed))
		p.check(fmt.Sprint("SELECT id FROM now", seed), strings.Fields("101 102 103 104 105 106 107 108 109 110")...)
		p.check(fmt.Sprintf("SELECT id FROM now%d WHERE id = 106 AND description LIKE '18oz%%' OR id = 110 AND weight = 0.5", seed), "106", "110")
	}
}

func TestCurrentStateKeepsAValueThatAChangeLeftOut(t *testing.T) {
	t.Parallel()
	const unavailable = `"__debezium_unavailable_value"`
	var changes []string
	change := func(op string, id int, status, body string) {
		row := fmt.Sprintf(`{"id":%d,"status":%q,"body":%s}`, id, status, body)
		images := `"before":null,"after":` + row
		if op == "d" {
			images = `"after":null,"before":` + row
		}
		// Positions pass from two digits to three, and the clock runs against them.
		changes = append(changes, fmt.Sprintf(`{%s,"op":%q,"source":{"connector":"postgresql","lsn":%d,"ts_ms":1},"ts_ms":%d}`,
			images, op, 98+len(changes), 9000-len(changes)))
	}
	change("c", 1, "new", `"first"`)
	change("u", 1, "edited", `"kept"`)
	change("u", 1, "paid", unavailable)
	change("u", 1, "sent", unavailable)
	change("c", 2, "new", `"cleared"`)
	change("u", 2, "blank", "null")
	change("u", 2, "sent", unavailable)
	change("c", 3, "new", `"gone"`)
	change("d", 3, "new", `"gone"`)
	change("c", 4, "new", `"of an earlier life"`)
	change("d", 4, "new", `"of an earlier life"`)
	change("c", 4, "again", unavailable)
	change("c", 5, "new", `"old"`)
	change("d", 5, "new", unavailable)
	change("c", 5, "again", `"fresh"`)

	p := startProject(t, changeStream)
	p.send("products", shuffled(rand.New(rand.NewPCG(21, 0)), append(changes, changes[:3]...))) // Some come twice.
	p.generate("new current-state --stream products --key id")
	p.check("SELECT id, status, COALESCE(body, 'NULL') FROM products_current", "1,sent,kept", "2,sent,NULL", "4,again,NULL", "5,again,fresh")
}

func TestDedupeAndHourlyModelsTakeInLateRows(t *testing.T) {
	t.Parallel()
	p := startProject(t, `streams: {orders: {create: true, columns: {id: INT, "order": STRING, shop: STRING, amount: "NUMBER(9,2)", at: TIMESTAMP_TZ}}}`)
	soon := time.Now().UTC().Add(time.Hour)
	row := func(id string, amount int, at string) string {
		return fmt.Sprintf(`{"id":%s,"shop":"a","amount":%d,"at":%q}`, id, amount, at)
	}
	var rows []string
	for amount := 1; amount <= 12; amount++ { // Only their place in the batch tells these apart.
		rows = append(rows, row("1", amount, soon.Format(time.RFC3339)))
	}
	p.send("orders", append(rows, row("null", 100, "2020-01-01T10:15:00+05:30"), row("null", 200, "2020-01-01T04:00:00Z")))
	p.generate("new dedupe --stream orders --key id")
	p.generate("new dedupe --stream orders --key id --keep-first --name firsts")
	p.check("SELECT amount FROM firsts WHERE id = 1", "1.00")
	p.generate("new hourly --from orders_deduped --key shop --sum amount --name hours")
	p.send("orders", []string{row("2", 400, "2020-01-01T04:59:59Z")})
	p.expect(0, "refresh")
	p.check("SELECT hour_utc, events, total_amount, late_events FROM hours", "2020-01-01T04:00:00,3,700.00,3", soon.Format("2006-01-02T15:00:00")+",1,12.00,0")

	p.expect(1, "new dedupe --stream orders --key id", "already exists")
	p.expect(1, "new dedupe --stream orders --key nonesuch", "has no column nonesuch; it has ID")
	p.expect(1, "new dedupe --stream orders", "--key")
	p.expect(1, "new hourly --stream orders --sum shop", "only numbers")
	p.expect(1, "new current-state --stream orders --key id", "format: debezium")
}

func TestAMigratedModelHoldsWhatTheMergeWould(t *testing.T) {
	t.Parallel()
	p := startProject(t, "")
	const tables = "CREATE TABLE orders (id INT, amount NUMBER(9,1), at INT);"
	const merge = `MERGE INTO orders t USING (
		SELECT v:id::INT AS id, v:amount::NUMBER(9,2) AS amount, at FROM changes WHERE v:test IS NULL
		QUALIFY ROW_NUMBER() OVER (PARTITION BY v:id::INT ORDER BY at DESC) = 1) s ON t.id = s.id
		WHEN MATCHED AND s.at > t.at THEN UPDATE SET amount = s.amount, at = s.at
		WHEN NOT MATCHED THEN INSERT (id, amount, at) VALUES (s.id, s.amount, s.at);`
	// A table that holds one run's rows at a time stands in for the stream.
	script := tables + "CREATE TABLE raw (v VARIANT, at INT); CREATE TABLE changes (v VARIANT, at INT);"
	r := rand.New(rand.NewPCG(3, 0))
	for i, at := range r.Perm(40) {
		script += fmt.Sprintf(`INSERT INTO changes SELECT PARSE_JSON('{"id": %d, "amount": %s%s}'), %d;`, i%6, money(r.IntN(9999)), oneOf(r, "", "", `, "test": 1`), at)
		if i%10 == 9 {
			script += merge + "INSERT INTO raw SELECT * FROM changes; TRUNCATE TABLE changes;"
		}
	}
	p.SQL(script)

	file := WriteFile(t, "legacy.sql", tables+"CREATE STREAM changes ON TABLE raw APPEND_ONLY = TRUE; CREATE TASK load SCHEDULE = '1 minute' AS "+merge)
	p.expect(0, "migrate "+file, "ALTER TASK SLUICE.PUBLIC.LOAD SUSPEND;", "Wrote ")
	p.expect(0, "apply")
	merged := p.SQL("SELECT * FROM orders ORDER BY id")
	equal(t, "merged rows", len(merged), 6)
	equal(t, "the dynamic table", fmt.Sprint(p.SQL("SELECT * FROM orders_dt ORDER BY id")), fmt.Sprint(merged))
}

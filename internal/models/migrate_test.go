package models

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/config"
)

const (
	ranked  = "QUALIFY ROW_NUMBER() OVER (PARTITION BY id ORDER BY at DESC) = 1"
	guard   = " AND s.at >= t.at"
	upserts = `CREATE STREAM changes ON TABLE raw;
CREATE TASK load WAREHOUSE = etl SCHEDULE = '5 MINUTE' WHEN SYSTEM$STREAM_HAS_DATA('changes') AS
MERGE INTO orders t USING (SELECT id, amount, at FROM changes WHERE METADATA$ACTION = 'INSERT' ` + ranked + `) s
ON t.id = s.id
WHEN MATCHED` + guard + ` THEN UPDATE SET t.amount = s.amount, t.at = s.at
WHEN NOT MATCHED THEN INSERT (id, amount, at) VALUES (s.id, s.amount, s.at);
ALTER TASK load RESUME;`
	mirrors = `USE SCHEMA other;
CREATE STREAM changes ON TABLE raw;
CREATE TASK load SCHEDULE = 'USING CRON 0 * * * * UTC' AS MERGE INTO orders USING changes ON changes.id = orders.id
WHEN MATCHED AND changes.METADATA$ACTION = 'DELETE' AND NOT changes.METADATA$ISUPDATE THEN DELETE
WHEN MATCHED AND changes.METADATA$ACTION = 'INSERT' AND changes.METADATA$ISUPDATE = 'TRUE' THEN UPDATE SET name = UPPER(changes.name)
WHEN NOT MATCHED AND changes.METADATA$ACTION = 'INSERT' THEN INSERT (id, name) VALUES (changes.id, UPPER(changes.name))`
)

func migrate(script string, o MigrateOptions, edits ...string) (*Migration, error) {
	return Migrate(strings.NewReplacer(edits...).Replace(script), &config.Config{Snowflake: testAccount}, o)
}

func TestMigrateWritesAModelThatPassesLint(t *testing.T) {
	for _, c := range []struct {
		script string
		o      MigrateOptions
		edits  []string
		want   string
	}{
		{upserts, MigrateOptions{}, nil, "ORDERS_DT TARGET_LAG = '5 minutes' WAREHOUSE = ETL REFRESH_MODE = INCREMENTAL AS SELECT S.ID, S.AMOUNT, S.AT " +
			"FROM ( SELECT ID, AMOUNT, AT FROM RAW QUALIFY ROW_NUMBER() OVER (PARTITION BY ID ORDER BY AT DESC) = 1 ) AS S;"},
		{upserts, MigrateOptions{}, []string{ranked, ""}, "ORDER BY AT DESC"},
		{upserts, MigrateOptions{InOrder: true}, []string{guard, ""}, "ORDER BY AT DESC"},
		{upserts, MigrateOptions{}, []string{guard, "", "BY at", "BY _ingested_at"}, "ORDER BY _INGESTED_AT DESC"},
		{upserts, MigrateOptions{OrderBy: "seq"}, []string{guard, "", ranked, ""}, "ORDER BY SEQ DESC"},
		{upserts, MigrateOptions{}, []string{"'INSERT'", "'INSERT' AND changes.amount > 0"}, "FROM RAW AS CHANGES WHERE CHANGES.AMOUNT > 0"},
		{"CREATE TABLE orders (id INT, amount NUMBER(9,2), at DATE);" + upserts, MigrateOptions{}, []string{"(id, amount, at) V", "V"}, "S.AMOUNT::NUMBER(9,2) AS AMOUNT"},
		{mirrors, MigrateOptions{}, nil, "OTHER.ORDERS_DT TARGET_LAG = '1 minute' WAREHOUSE = W REFRESH_MODE = INCREMENTAL AS " +
			"SELECT CHANGES.ID, UPPER(CHANGES.NAME) AS NAME FROM ( SELECT * FROM RAW ) AS CHANGES;"},
	} {
		m, err := migrate(c.script, c.o, c.edits...)
		if err != nil {
			t.Errorf("%q: %v", c.edits, err)
		} else if found := projectOf(m.Model).Lint(); len(found) > 0 || !strings.Contains(strings.Join(strings.Fields(m.Model), " "), c.want) {
			t.Errorf("%q: want %s and no findings; got %v in\n%s", c.edits, c.want, found, m.Model)
		}
	}
}

func TestMigrateRefusesWhereTheTwoWouldDiffer(t *testing.T) {
	for reason, edits := range map[string][]string{
		"line 5, column 47: AMOUNT builds on its own earlier value": {"= s.amount", "= t.amount + s.amount"},

		"once a row comes late":      {guard, ""},
		"--order-by":                 {guard, "", ranked, ""},
		"records when the task ran":  {"id, amount, at FROM", "id, amount, CURRENT_TIMESTAMP() AS at FROM"},
		"inserted but never updated": {"t.amount = s.amount, ", ""},
		"different values":           {"= s.amount", "= s.amount * 2"},
		"joins to another table":     {"FROM changes", "FROM changes JOIN rates USING (id)"},
		"aggregates":                 {"amount, at FROM", "SUM(amount) amount, MAX(at) at FROM", ranked, "GROUP BY id"},
		"describes a change":         {"id, amount, at FROM", "id, METADATA$ACTION AS amount, at FROM"},
		"condition of its own":       {"WHEN NOT", "WHEN MATCHED AND s.amount = 0 THEN DELETE WHEN NOT"},
		"depend on its history":      {guard, " AND t.amount <> 0"},
		"by another across runs":     {"BY at", "BY amount"},
		"across runs the other":      {"at DESC", "at"},
		"partitioned by the MERGE's": {"PARTITION BY id", "PARTITION BY id, amount"},
		"names no key":               {"t.id = s.id", "t.id = s.id AND t.amount > 0"},
		"does not store the key":     {"(s.id,", "(s.id + 1,"},
		"the task saw first":         {"NOT MATCHED", "NOT MATCHED AND s.amount > 0"},
		"passes over":                {"= 'INSERT'", "= 'DELETE'"},
		"straight from the stream":   {"FROM changes", "FROM raw"},
		"a second TASK":              {"ALTER TASK load RESUME", "CREATE TASK more AFTER load AS DELETE FROM raw"},
		"changes data outside":       {"ALTER TASK load RESUME", "DELETE FROM raw"},
		"would lack it":              {"CREATE STREAM", "CREATE TABLE orders (id INT, amount INT, at DATE, n INT IDENTITY); CREATE STREAM"},
	} {
		if _, err := migrate(upserts, MigrateOptions{}, edits...); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%q: got %v, want %s", edits, err, reason)
		}
	}
	if _, err := migrate(mirrors, MigrateOptions{}, "TABLE raw", "TABLE raw APPEND_ONLY = TRUE"); err == nil {
		t.Error("a stream that never sees deletes was taken to copy its table")
	}
}

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const dbtStreams = `streams:
  payments:
    create: true
    columns: {id: INT NOT NULL, amount: "NUMBER(9,2)", status: STRING, code: STRING, at: TIMESTAMP_TZ}
    rules:
      amount: {required: true, min: 0, max: 1000}
      status: {allowed: [paid, "it's due", "{{ x }}"]}
      code: {pattern: '\d{2}'}
      at: {min: "2020-01-01T00:00:00Z"}
`

// exportDBT exports two models over a stream with every kind of rule, and returns the project's folder.
func exportDBT(t *testing.T) (project, string) {
	t.Helper()
	p, dir := startProject(t, dbtStreams), t.TempDir()
	p.send("payments", []string{
		`{"id":1,"amount":5,"status":"paid","code":"12","at":"2020-01-01T10:00:00Z"}`,
		`{"id":2,"amount":0,"status":"it's due","at":"2020-01-01T11:00:00Z"}`, `{"id":3,"amount":1000,"status":"{{ x }}"}`,
	})
	p.define("clean", "TARGET_LAG = DOWNSTREAM", "SELECT id, amount, '{{ x }}' AS braces FROM payments")
	p.define("mart.total", aMinute, "SELECT SUM(amount) AS amount FROM public.clean")
	p.expect(0, "dbt --sum amount --out "+dir)
	return p, dir
}

func TestDBTExportRefersToNodesAndOverwritesNothingUnasked(t *testing.T) {
	t.Parallel()
	p, dir := exportDBT(t)
	files := filesIn(t, dir, "models/*")
	for file, phrases := range map[string][]string{
		"clean.sql":                     {"materialized='dynamic_table'", "target_lag='downstream'", "FROM {{ source('sluice_public', 'payments') }}"},
		"total.sql":                     {"snowflake_warehouse='LOCAL'", "schema='MART'", "FROM {{ ref('clean') }}"},
		"payments_hourly_corrected.sql": {"materialized='incremental'", "is_incremental()"},
		"sources.yml":                   {"- name: payments", "loaded_at_field", "warn_after", "accepted_values", "not_null"},
	} {
		for _, phrase := range phrases {
			equal(t, file+" has "+phrase, strings.Contains(files[file], phrase), true)
		}
	}
	p.expect(0, "dbt --sum amount --out "+dir)
	p.expect(1, "dbt --out "+dir, "--force")
	p.expect(0, "dbt --force --out "+dir)
}

func TestRealDBTAcceptsTheExport(t *testing.T) {
	t.Parallel()
	program := os.Getenv("SLUICE_DBT")
	if program == "" {
		t.Skip("set SLUICE_DBT to the path of dbt, as `.ci/run dbt` does")
	}
	p, dir := exportDBT(t)
	dbt := func(code int, command string, phrases ...string) {
		t.Helper()
		// These keep dbt and Snowflake's connector from reporting usage and probing
		// for cloud metadata. The profile turns OCSP off.
		quiet := []string{"DO_NOT_TRACK=1", "SNOWFLAKE_DISABLE_PLATFORM_DETECTION=true", "SNOWFLAKE_DISABLE_MINICORE=true", "HOME=" + filepath.Join(dir, "home")}
		out := RunProgram(t, dir, "", "env", slices.Concat(quiet, []string{program}, strings.Fields(command), []string{"--no-use-colors", "--profiles-dir", "."})...)
		if out.Code != code || slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(out.Stdout, phrase) }) {
			t.Fatalf("dbt %s exited %d, want %d and %q:\n%s%s", command, out.Code, code, phrases, out.Stdout, out.Stderr)
		}
	}
	dbt(0, "parse --warn-error")
	dbt(0, "source freshness", "PASS freshness")
	dbt(0, "test", "PASS=8 ")

	// dbt makes the very tables that apply would, and the batch model's first hours.
	p.SQL("UPDATE payments SET _ingested_at = DATEADD(hour, -4 * id, _ingested_at)")
	dbt(0, "run", "PASS=3 ")
	p.expect(0, "plan", "No changes")
	p.check("SELECT amount FROM mart.total", "1005.00")
	p.check("SELECT hour_utc, events FROM payments_hourly_corrected", "2020-01-01T10:00:00,1", "2020-01-01T11:00:00,1")

	// A later run is a transaction, which the emulator lacks, so only its query
	// is run here. It takes the late row's hour, whole, and the one within the lookback.
	p.SQL("INSERT INTO payments (id, amount, at, _ingested_at) VALUES (7, 1, '2020-01-01T12:00:00Z', '2021-01-01'), (8, 1, '2020-01-01T13:00:00Z', '2021-01-01')")
	p.send("payments", []string{`{"id":9,"amount":2,"at":"2020-01-01T12:30:00Z"}`})
	dbt(0, "compile --select payments_hourly_corrected")
	p.check("SELECT hour_utc, events, total_amount FROM (\n"+filesIn(t, dir, "target/compiled/sluice/models/*.sql")["payments_hourly_corrected.sql"]+"\n)",
		"2020-01-01T10:00:00,1,5.00", "2020-01-01T12:00:00,2,3.00")

	// Rows that bypass the gateway break each rule, and the table falls silent.
	p.SQL(`INSERT INTO payments (id, amount, status, code, at, _sluice_row) VALUES
		(4, -1, 'lost', '123', '2019-01-01', 'twice'), (5, 1001, NULL, NULL, NULL, 'twice'), (6, NULL, NULL, NULL, NULL, NULL);
		UPDATE payments SET _ingested_at = DATEADD(hour, -2, _ingested_at)`)
	dbt(1, "test", "PASS=1 ", "ERROR=7 ")
	dbt(1, "source freshness", "ERROR STALE")
}

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// project runs `sluice models` on one configuration, beside a running gateway.
type project struct {
	*Gateway
	t   *testing.T
	dir string // of the models
}

func (p project) run(args ...string) Outcome {
	p.t.Helper()
	if args[0] == "status" {
		args = append(args, "--url", p.URL)
	}
	return Run(p.t, slices.Concat([]string{"models"}, args, []string{"--config", p.ConnectionFile, "--config", p.ConfigFile})...)
}

// expect runs a verb, checks its exit code and that its output holds each of phrases, and returns that.
func (p project) expect(code int, command string, phrases ...string) string {
	p.t.Helper()
	out := p.run(strings.Fields(command)...)
	text := out.Stdout + out.Stderr
	if out.Code != code || slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(text, phrase) }) {
		p.t.Fatalf("models %s exited %d, want %d and %q:\n%s", command, out.Code, code, phrases, text)
	}
	return text
}

// check compares a query's rows, in any order, with lines of comma-separated values.
func (p project) check(query string, want ...string) {
	p.t.Helper()
	out := Run(p.t, "sql", query, "--format", "csv", "--config", p.ConnectionFile)
	got := strings.Split(strings.TrimSpace(strings.ReplaceAll(out.Stdout, "\r", "")), "\n")[1:]
	slices.Sort(got)
	if want = slices.Sorted(slices.Values(want)); out.Code != 0 || !slices.Equal(got, want) {
		p.t.Fatalf("%s\n%sgot:\n%s\nwant:\n%s", query, out.Stderr, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func (p project) send(stream string, rows []string) {
	p.t.Helper()
	if a := p.Post(stream+"?wait=committed", strings.Join(rows, "\n")); a.Accepted != len(rows) {
		p.t.Fatalf("%s took %d of %d rows: %+v", stream, a.Accepted, len(rows), a.Errors)
	}
}

// startExample runs an example's own configuration under `sluice serve`, which applies nothing.
func startExample(t *testing.T, name string) project {
	t.Helper()
	account := StartEmulator(t).Account
	file := filepath.Join(Root(t), "examples", name, "sluice.yaml")
	process := StartProcess(t, "", t.TempDir(), Binary(t), "serve", "--config", account.ConnectionFile, "--config", harnessConfig(t), "--config", file)
	return project{Gateway: &Gateway{process, account, file}, t: t}
}

// applyTwice shows that the second apply leaves every table as it is.
func (p project) applyTwice() {
	p.t.Helper()
	p.expect(0, "lint --strict")
	p.expect(2, "plan", "create ")
	p.expect(0, "apply")
	state := func() (tables []string) {
		for _, row := range p.SQL("SHOW DYNAMIC TABLES") {
			tables = append(tables, fmt.Sprint(row["created_on"], row["text"], row["refresh_mode"]))
		}
		return tables
	}
	before := state()
	p.expect(0, "apply", "No changes")
	p.expect(0, "plan", "No changes")
	if after := state(); len(after) == 0 || !slices.Equal(before, after) {
		p.t.Fatalf("applying twice changed\n%v\ninto\n%v", before, after)
	}
}

func money(cents int) string { return fmt.Sprintf("%d.%02d", cents/100, cents%100) }

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func inSomeZone(r *rand.Rand, at time.Time) string {
	return at.In(time.FixedZone("", oneOf(r, 0, 330, -480)*60)).Format(time.RFC3339)
}

func shuffled(r *rand.Rand, rows []string) []string {
	r.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	return rows
}

func TestPaymentsExampleReachesIndependentTotals(t *testing.T) {
	t.Parallel()
	p, r := startExample(t, "payments"), rand.New(rand.NewPCG(8, 1))
	type totals struct{ payments, captured, declined, late int }
	hourly, byCurrency := map[string]totals{}, map[string]totals{}
	var rows []string
	// The coming hour's payments are never late, and those of two days ago always are.
	coming := time.Now().UTC().Truncate(time.Hour).Add(time.Hour)
	for id := range 1500 {
		hoursAgo := oneOf(r, 0, 0, 48, 49, 50)
		at := coming.Add(-time.Duration(hoursAgo)*time.Hour + time.Duration(r.IntN(3600))*time.Second)
		merchant, currency, cents := fmt.Sprint("m", r.IntN(7)), oneOf(r, "USD", "EUR", "GBP"), 1+r.IntN(99999)
		status := oneOf(r, "CAPTURED", "CAPTURED", "DECLINED", "AUTHORIZED", "TEST")
		event := func(status string, at time.Time) {
			rows = append(rows, fmt.Sprintf(`{"payment_id":"p%d","merchant_id":%q,"amount":%s,"currency_code":%q,"status":%q,"event_time":%q}`, id, merchant,
				money(cents), oneOf(r, currency, strings.ToLower(currency), " "+currency), oneOf(r, status, strings.ToLower(status)), inSomeZone(r, at)))
		}
		for range oneOf(r, 1, 1, 2) {
			event(status, at)
		}
		if status == "TEST" {
			continue
		}
		if r.IntN(3) == 0 {
			event("AUTHORIZED", at.Add(-20*time.Minute)) // perhaps in the hour before
		}
		count := func(in map[string]totals, key string) {
			sum := in[key]
			sum.payments++
			sum.late += min(hoursAgo, 1)
			switch status {
			case "CAPTURED":
				sum.captured += cents
			case "DECLINED":
				sum.declined++
			}
			in[key] = sum
		}
		count(hourly, merchant+","+currency+","+at.Format("2006-01-02T15:00:00"))
		count(byCurrency, currency)
	}
	lines := func(all map[string]totals) (want []string) {
		for key, sum := range all {
			want = append(want, fmt.Sprintf("%s,%d,%s,%d,%d", key, sum.payments, money(sum.captured), sum.declined, sum.late))
		}
		return want
	}

	rows = shuffled(r, rows)
	p.send("payments", rows[:len(rows)/2])
	p.applyTwice()
	p.send("payments", rows[len(rows)/2:]) // These correct hours that the tables already hold.
	p.expect(0, "refresh")
	p.check("SELECT * FROM merchant_hourly", lines(hourly)...)
	p.check("SELECT * FROM currency_totals", lines(byCurrency)...)
}

func TestClickstreamExampleReachesIndependentTotals(t *testing.T) {
	t.Parallel()
	p, r := startExample(t, "clickstream"), rand.New(rand.NewPCG(8, 2))
	type totals struct{ visits, events, pages, revenue int }
	daily, units := map[string]totals{}, map[string]int{}
	var users, clicks []string
	for user := range 40 {
		plan := oneOf(r, "free", "pro", "anonymous")
		if plan != "anonymous" {
			users = append(users, fmt.Sprintf(`{"user_id":"u%d","plan":%q,"updated_at":"2026-02-01T00:00:00Z"}`, user, plan),
				fmt.Sprintf(`{"user_id":"u%d","plan":"trial","updated_at":"2026-02-01T04:00:00+05:30"}`, user))
		}
		at := time.Date(2026, 3, 1, 20, 0, 0, 0, time.UTC)
		for range 1 + r.IntN(6) {
			at = at.Add(30*time.Minute + oneOf(r, time.Second, 3*time.Hour))
			key, pages := at.Format(time.DateOnly)+","+plan, map[int]bool{}
			sum := daily[key]
			for event := range 1 + r.IntN(8) {
				at = at.Add(time.Duration(min(event, 1)) * oneOf(r, time.Second, 5*time.Minute, 30*time.Minute))
				kind, page, order := oneOf(r, "view", "view", "cart", "purchase"), r.IntN(5), ""
				if kind == "purchase" {
					cents, sku, quantity := 1+r.IntN(20000), oneOf(r, "mug", "tea"), 1+r.IntN(3)
					order = fmt.Sprintf(`,"order":{"total":%s,"items":[{"sku":%q,"quantity":%d},{"sku":"bag","quantity":1}]}`, money(cents), sku, quantity)
					sum.revenue += cents
					units[sku] += quantity
					units["bag"]++
				}
				row := fmt.Sprintf(`{"event_id":"e%d","user_id":"u%d","event_type":%q,"event_time":%q,"properties":{"page":{"path":"/%d"}%s}}`,
					len(clicks), user, kind, inSomeZone(r, at), page, order)
				clicks, pages[page] = append(clicks, slices.Repeat([]string{row}, oneOf(r, 1, 1, 2))...), true
				sum.events++
			}
			daily[key] = totals{sum.visits + 1, sum.events, sum.pages + len(pages), sum.revenue}
		}
	}
	var wantDaily, wantUnits []string
	for key, sum := range daily {
		wantDaily = append(wantDaily, fmt.Sprintf("%s,%d,%d,%d,%s", key, sum.visits, sum.events, sum.pages, money(sum.revenue)))
	}
	for sku, n := range units {
		wantUnits = append(wantUnits, fmt.Sprint(sku, ",", n))
	}

	clicks = shuffled(r, clicks)
	p.send("users", shuffled(r, users))
	p.send("clicks", clicks[:len(clicks)/2])
	p.applyTwice()
	p.send("clicks", clicks[len(clicks)/2:]) // These join visits that the tables hold apart.
	p.expect(0, "refresh")
	p.check("SELECT * FROM daily_visits", wantDaily...)
	p.check("SELECT * FROM product_sales", wantUnits...)
}

func TestModelExamplesRunAsTheirReadmesSay(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"payments", "clickstream"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			if err := os.CopyFS(dir, os.DirFS(filepath.Join(Root(t), "examples", name))); err != nil {
				t.Fatal(err)
			}
			dev := StartProcess(t, "", filepath.Join(dir, ".sluice"), Binary(t), "dev", "--config", filepath.Join(dir, "sluice.yaml"))
			blocks := regexp.MustCompile("(?s)```sh\n(.*?)```\n\n```\n(.*?)```").FindStringSubmatch(filesIn(t, dir, "README.md")["README.md"])
			script := fmt.Sprintf("export PATH=%q:$PATH SLUICE_URL=%s\n%s", filepath.Dir(Binary(t)), dev.URL, blocks[1])
			if out := RunProgram(t, dir, script, "sh", "-e"); out.Code != 0 || !strings.HasSuffix(out.Stdout, blocks[2]) {
				t.Fatalf("the README's commands gave:\n%s%s\nwant it to end:\n%s", out.Stdout, out.Stderr, blocks[2])
			}
		})
	}
}

func filesIn(t *testing.T, dir, pattern string) map[string]string {
	t.Helper()
	files := map[string]string{}
	paths, _ := filepath.Glob(filepath.Join(dir, pattern))
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		files[filepath.Base(path)] = string(text)
	}
	return files
}

func TestTheDemoRunsThePaymentsExamplesModels(t *testing.T) {
	t.Parallel()
	g := StartDev(t, "", "--demo")
	g.Await("currency_totals")
	example := filesIn(t, filepath.Join(Root(t), "examples", "payments", "models"), "*.sql")
	if !maps.Equal(filesIn(t, filepath.Join(g.Dir, "demo-models"), "*.sql"), example) {
		t.Error("cmd/sluice/demomodels differs from examples/payments/models: copy the files over")
	}
	equal(t, "the demo's totals have payments", g.Value("SELECT SUM(payments) > 0 FROM currency_totals"), "true")
}

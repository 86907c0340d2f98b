package e2e

import (
	"path/filepath"
	"regexp"
	"testing"
)

var pasteLine = regexp.MustCompile(`(?m)^  (curl .*|.*sluice'? sql .*)$`)

func TestTheDemosLinesWorkAsPasted(t *testing.T) {
	t.Parallel()
	needCurl(t)
	p := StartProcess(t, "", filepath.Join(t.TempDir(), "it's my $data"), Binary(t), "dev", "--demo")
	p.Await("Ctrl-C")
	lines := pasteLine.FindAllString(p.Output(), -1)
	wants := []string{`"accepted": ?1,`, "hello, Snowflake", `(?m)^[A-Z]{3} +[1-9]`, `(?s)CAPTURED.*\n[A-Z]{3} +[1-9]`}
	if len(lines) != len(wants) {
		t.Fatalf("found the lines %q", lines)
	}
	for i, line := range lines {
		// Another terminal need not be in the same folder.
		out := RunProgram(t, t.TempDir(), "", "sh", "-c", line)
		if out.Code != 0 || !regexp.MustCompile(wants[i]).MatchString(out.Stdout) {
			t.Errorf("%s\ngave %+v", line, out)
		}
	}

	g := &Gateway{Process: p, Account: accountIn(t, p.Dir)}
	first := g.Status("payments").Rows.Committed
	Eventually(t, "the feed goes on", func() bool { return g.Status("payments").Rows.Committed > first })
	equal(t, "refused demo rows", g.Status("payments").Rows.DeadLettered, 0)
	p.Stop()
}

func TestTheDemoRunsBesideConfiguredStreams(t *testing.T) {
	t.Parallel()
	g := StartDev(t, loadConfig, "--demo")
	g.Post("events", numberedBatch("p", 1))
	equal(t, "payments have arrived", g.Value("SELECT COUNT(*) > 0 FROM payments"), "true")
}

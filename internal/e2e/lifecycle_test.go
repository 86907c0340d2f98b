package e2e

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestSIGTERMFinishesRequestsAndDeliversWhatWasAcknowledged(t *testing.T) {
	t.Parallel()
	// With this interval, only the drain can have sent the rows.
	g := StartGateway(t, StartEmulator(t).Account, loadConfig+"\ndelivery: {flush_interval: 1h}")
	g.Post("events", numberedBatch("early", 1))

	// 100 Continue shows that the gateway has begun on the request.
	conn, body := must(net.Dial("tcp", g.Addr)), numberedBatch("late", 1)
	defer conn.Close()
	answers := bufio.NewReader(conn)
	status := func() int {
		response, err := http.ReadResponse(answers, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		return response.StatusCode
	}
	fmt.Fprintf(conn, "POST /v1/streams/events/rows HTTP/1.1\r\nHost: %s\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", g.Addr, len(body))
	equal(t, "first status", status(), http.StatusContinue)

	g.Signal(syscall.SIGTERM)
	Eventually(t, "the gateway is no longer ready", func() bool {
		status, _ := g.Do(t.Context(), http.MethodGet, "/readyz", "", nil)
		return status != http.StatusOK
	})
	fmt.Fprint(conn, body)
	equal(t, "final status", status(), http.StatusOK)
	g.Wait()
	equal(t, "rows", g.Value("SELECT COUNT(*) FROM events"), fmt.Sprint(2*rowsPerBatch))

	g.Start()
	equal(t, "counts", g.Settle("events"), Counts{Received: 2 * rowsPerBatch, Committed: 2 * rowsPerBatch})
}

func TestSIGHUPReloadsAndABadFileLeavesTheOldSettings(t *testing.T) {
	t.Parallel()
	const stream = ": {create: true, columns: {id: INT}}\n"
	g := StartGateway(t, StartEmulator(t).Account, "streams:\n  a"+stream)
	reload := func(config, logged string) {
		equal(t, "write", os.WriteFile(g.ConfigFile, []byte(config), 0o600), nil)
		g.Signal(syscall.SIGHUP)
		g.Await(logged)
	}
	reload("streams:\n  b"+stream+"  a: {craete: true}", `sluice.yaml:3: streams.a.craete is an unknown key`)
	g.Post("a", `{"id":1}`)
	equal(t, "status for b", must(g.TryPost(t.Context(), "b", `{"id":1}`)).Status, http.StatusNotFound)

	reload("streams:\n  a"+stream+"  b"+stream, "configuration reloaded")
	g.Post("b?wait=committed", `{"id":2}`)
	equal(t, "b's row", g.Value("SELECT id FROM b"), "2")
}

func TestStreamsOfOneTableNameInTwoDatabasesStayApart(t *testing.T) {
	t.Parallel()
	// dev also makes the databases and schemas that its configuration names.
	g := StartDev(t, `
streams:
  sales: {table: SALES.RAW.ORDERS, create: true, columns: {id: INT, amount: INT}}
  audit: {table: AUDIT.RAW.ORDERS, create: true, columns: {id: INT, auditor: VARCHAR}}`)
	same := []string{"Sluice-Producer", "orders", "Sluice-Sequence", "1"}
	g.Post("sales?wait=committed", `{"id":1,"amount":5}`, same...)
	g.Post("audit?wait=committed", `{"id":1,"auditor":"a"}`, same...)
	equal(t, "sales", g.SQL("SELECT id, amount FROM sales.raw.orders"), DecodeRows(t, `{"ID":1,"AMOUNT":5}`))
	equal(t, "audit", g.SQL("SELECT id, auditor FROM audit.raw.orders"), DecodeRows(t, `{"ID":1,"AUDITOR":"a"}`))
}

func TestATableIsFoundAsSoonAsItIsMade(t *testing.T) {
	t.Parallel()
	g := StartDev(t, "streams: {late: {}}")
	equal(t, "status without the table", must(g.TryPost(t.Context(), "late", `{"id":1}`)).Status, http.StatusNotFound)
	g.SQL("CREATE TABLE late (id INT)")
	equal(t, "accepted", g.Post("late", `{"id":1}`).Accepted, 1)
}

func TestDevIgnoresTheConfiguredAccount(t *testing.T) {
	t.Parallel()
	g := StartDev(t, `snowflake: {account: "${NO_SUCH_VARIABLE}", url: "http://127.0.0.1:1", token_file: missing, ca_file: missing}`)
	g.Post("t?wait=committed", `{"id":1}`)
	equal(t, "rows", g.Value("SELECT COUNT(*) FROM t"), "1")
}

func TestServeRefusesAFolderInUseOrOfAnotherAccount(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, StartEmulator(t).Account, loadConfig)
	serve := func(config string) Outcome {
		return Run(t, "serve", "--listen", "127.0.0.1:0", "--data", g.Dir, "--config", g.ConnectionFile, "--config", WriteFile(t, "c.yaml", config))
	}
	if out := serve(""); out.Code != 1 || !strings.Contains(out.Stderr, g.Dir) {
		t.Errorf("a second process: %+v", out)
	}
	g.Stop()
	if out := serve("snowflake: {account: other-account}"); out.Code != 1 || !strings.Contains(strings.ToLower(out.Stderr), "other-account") {
		t.Errorf("another account: %+v", out)
	}
}

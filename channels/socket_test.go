package channels_test

import (
	"net/http/httptest"
	"testing"
	"time"

	"github.com/sluice/sluice/channels"
	"github.com/sluice/sluice/internal/emulator/credentials"
	"github.com/sluice/sluice/internal/emulator/store"
	"github.com/sluice/sluice/internal/emulator/streaming"
)

// The other tests replace the transport. This one uses the Client's own, whose
// connections are reused and broken for real.
func TestDeliversOverLoopbackSockets(t *testing.T) {
	w := &world{T: t, store: new(store.Memory)}
	w.store.CreateTable(table)
	ingest := httptest.NewUnstartedServer(nil)
	w.Server = streaming.New(streaming.Config{
		Store: w.store, Account: credentials.NewAccount("org-acct", testUser),
		IngestHosts: []string{ingest.Listener.Addr().String()}, CommitDelay: 5 * time.Millisecond,
	})
	defer w.Close()
	ingest.Config.Handler = w.IngestHandler()
	ingest.Start()
	defer ingest.Close()
	account := httptest.NewServer(w.AccountHandler())
	defer account.Close()

	w.client = must(channels.NewClient(
		channels.Account{Name: "org-acct", URL: account.URL, User: "loader", Role: "R", PrivateKey: testKey},
		channels.Options{FlushRows: 1, PollInterval: 10 * time.Millisecond, SettleWait: 10 * time.Millisecond, Logger: w.logger()}))
	defer w.client.Close()
	w.Inject(rule{Fault: streaming.ResetAfter, On: streaming.Append, Skip: 1}, rule{Fault: streaming.CutBody, On: streaming.Append, Skip: 1})

	f := w.newFeed("L1")
	saved := make(chan channels.Position, 100)
	f.onSave(func(m channels.Mark) (bool, bool) {
		saved <- m.Committed
		return false, true
	})
	f.start()
	for range 4 {
		for last, committed := f.write(3), channels.Position(0); committed != last; {
			select {
			case committed = <-saved:
			case <-time.After(time.Minute):
				t.Fatalf("no commit: %+v", f.Status())
			}
		}
	}
	f.wantLines("inserted", w.store.Rows(table), f.good)
	equal(t, "appends", w.calls(streaming.Append), 4)
	equal(t, "errors", f.Status().Errors, 2)
	equal(t, "misuses", len(w.Misuses()), 0)
}

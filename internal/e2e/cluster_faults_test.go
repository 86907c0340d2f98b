package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

const ledgerConfig = "streams: {ledger: {create: true, columns: {id: NUMBER}}, other: {create: true, columns: {id: NUMBER}}}"

func TestAClustersFaultsOnAFakeBroker(t *testing.T) {
	t.Parallel()
	runFaults(t, startFakeKafka(t), 2*time.Second)
}

func TestAClustersFaultsOnKafka(t *testing.T) { runFaults(t, []string{StartKafka(t).Addr}, 0) }

func runFaults(t *testing.T, brokers []string, nodeTimeout time.Duration) {
	for name, test := range map[string]func(*fleet){
		"AFrozenOwnerAcknowledgesNothing": aFrozenOwnerAcknowledgesNothing,
		"ADeletedTopicHaltsItsStream":     aDeletedTopicHaltsItsStream,
		"RetentionIsRefusedByName":        retentionIsRefusedByName,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, brokers, ledgerConfig)
			f.nodeTimeout = nodeTimeout
			test(f)
		})
	}
}

func aFrozenOwnerAcknowledgesNothing(f *fleet) {
	owner := f.add()
	f.insist(owner, "ledger?wait=committed", `{"id":1}`, numbered("p", 1)...)
	owner.Post("ledger", `{"id":2}`, numbered("p", 2)...) // It freezes with this on its way.
	f.freeze(owner)
	late := make(chan Answer, 2)
	for _, sequence := range []int{3, 5} {
		go func() {
			a, _ := owner.TryPost(f.Context(), "ledger", fmt.Sprintf(`{"id":-%d}`, sequence), numbered("p", sequence, "Sluice-After", "2")...)
			late <- a
		}()
	}
	successor := f.add()
	f.insist(successor, "ledger", `{"id":3}`, numbered("p", 3)...)
	successor.Settle("ledger")

	owner.Signal(syscall.SIGCONT)
	for range 2 {
		if a := <-late; a.Status != http.StatusConflict && a.Status != http.StatusServiceUnavailable {
			f.Errorf("the old owner answered %+v", a)
		}
	}
	f.insist(owner, "ledger?wait=committed", `{"id":4}`, numbered("p", 4, "Sluice-After", "3")...)
	equal(f, "counts", successor.Settle("ledger"), Counts{Received: 4, Committed: 4})
	equal(f, "rows", fmt.Sprint(f.SQL("SELECT ID FROM LEDGER ORDER BY ID")), "[map[ID:1] map[ID:2] map[ID:3] map[ID:4]]")
}

func aDeletedTopicHaltsItsStream(f *fleet) {
	g, topic := f.add(), f.name+".ledger.0"
	f.insist(g, "ledger?wait=committed", `{"id":1}`, numbered("p", 1)...)
	_, err := f.kafkaAdmin().DeleteTopic(f.Context(), topic)
	f.must(err)
	halted := func() bool { return g.Status("ledger").State == "halted" }
	Eventually(f, "the stream halts", halted)
	g.Restart()
	Eventually(f, "the stream is still halted after a restart", halted)
	contains(f, g.Status("ledger").Cause, topic+" was deleted")
	contains(f, f.refused(g, http.StatusServiceUnavailable, "halted", "ledger", `{"id":2}`).Message, topic)
	Eventually(f, "the node is ready", func() bool { return must(g.Do(f.Context(), http.MethodGet, "/readyz", "", nil)) == http.StatusOK })
	f.insist(g, "other", `{"id":1}`)

	id := g.Await(`add ([0-9A-F]{16}) to buffer.kafka.abandon_logs`)[1]
	g.Stop()
	g = StartGateway(f, f.Account, strings.Replace(f.settings(), "name:", "abandon_logs: ["+id+"], name:", 1))
	f.insist(g, "ledger?wait=committed", `{"id":2}`, numbered("p", 2)...)
	equal(f, "rows", f.Value("SELECT SUM(ID) FROM LEDGER"), "3")
}

func retentionIsRefusedByName(f *fleet) {
	g, admin := f.add(), f.kafkaAdmin()
	f.insist(g, "ledger", `{"id":1}`, numbered("p", 1)...)
	retain := func(ms string) {
		_, err := admin.AlterTopicConfigs(f.Context(), []kadm.AlterConfig{{Name: "retention.ms", Value: &ms}}, f.name+".ledger.0")
		f.must(err)
	}
	retain("86400000")
	Eventually(f, "the stream halts", func() bool { return strings.Contains(g.Status("ledger").Cause, "retention.ms=86400000") })
	start := Run(f, "serve", "--config", f.ConnectionFile, "--config", g.ConfigFile, "--listen", "127.0.0.1:0")
	equal(f, "the exit code of another node", start.Code, 1)
	contains(f, start.Stderr, "retention.ms=86400000", "--add-config retention.ms=-1")
	retain("-1")
	f.insist(g, "ledger", `{"id":2}`, numbered("p", 2)...)
	equal(f, "counts", g.Settle("ledger"), Counts{Received: 2, Committed: 2})
}

func TestATokenFromOneNodeWorksOnAllWithinItsScope(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startFakeKafka(t), fmt.Sprintf("%s\nauth: {keys_file: %q}", ledgerConfig, filepath.Join(t.TempDir(), "keys.json")))
	key := createKey(t, f.next(), "fleet --stream ledger --producer sensor-*")
	var token string
	Eventually(t, "a node knows the key", func() bool {
		token, _ = mintToken(t.Context(), f.next(), key, `{"producer": "sensor-17"}`)
		return token != ""
	})
	stored := 0
	f.each(func(g *Gateway) {
		var a Answer
		Eventually(t, "the node takes the token", func() bool {
			a, _ = g.TryPost(t.Context(), "ledger", `{"id":1}`, bearer(token, numbered("sensor-17", 1)...)...)
			return a.Status == http.StatusOK
		})
		if !a.Duplicate {
			stored++
		}
		f.refused(g, http.StatusForbidden, "forbidden", "ledger", `{"id":1}`, bearer(token, numbered("sensor-18", 1)...)...)
		f.refused(g, http.StatusForbidden, "forbidden", "other", `{"id":1}`, bearer(token, numbered("sensor-17", 1)...)...)
	})
	equal(t, "times stored", stored, 1)
}

func TestAStreamAddedByReloadWorksOnceEveryNodeHasIt(t *testing.T) {
	t.Parallel()
	f := startFleet(t, startFakeKafka(t), ledgerConfig)
	f.config = strings.Replace(ledgerConfig, "other:", "added: {create: true, shards: 3, columns: {id: NUMBER}}, other:", 1)
	for _, g := range f.nodes {
		f.reconfigure(g)
		g.Signal(syscall.SIGHUP)
		for _, other := range f.nodes { // They hear of it before their own settings have it.
			other.Await("took the shard.* stream=added")
		}
	}
	for p := range 9 {
		g := f.next()
		Eventually(t, "the node takes the stream", func() bool {
			a, _ := g.TryPost(t.Context(), "added", `{"id":1}`, numbered(fmt.Sprint("p", p), 1)...)
			return a.Status == http.StatusOK
		})
	}
	equal(t, "counts", f.next().Settle("added"), Counts{Received: 9, Committed: 9})
}

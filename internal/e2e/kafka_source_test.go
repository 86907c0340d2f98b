package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/sluice/sluice/internal/intake"
)

const (
	ordersTopic = "topics: [orders]"
	growing     = "on_new_field: add"
)

func TestTopicMadeAgainIsReadFromItsStart(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	r.readsATopicMadeAgain()
}

func (r *topicRig) readsATopicMadeAgain() {
	r.produce(idRecords(1, 900, 1)...)
	g := r.gateway(ordersTopic, growing)
	r.caughtUp(g, "orders", 900)
	r.remakeTopic("orders", 1)
	r.produce(idRecords(901, 950, 1)...)
	r.caughtUp(g, "orders", 950)

	// While the gateway is down, and with more records than its token covers.
	g.Kill()
	r.remakeTopic("orders", 2)
	r.produce(idRecords(951, 1200, 2)...)
	g.Start()
	r.caughtUp(g, "orders", 1200)
	r.holdsOnce("orders", 1200)
}

func TestSourceResumesFromItsTokenWhateverTheGroupSays(t *testing.T) {
	r, _ := newTopicRig(t, 2)
	r.produce(idRecords(1, 20, 2)...)
	g := r.gateway(ordersTopic, growing)
	r.caughtUp(g, "orders", 20)
	g.Stop()
	committed := must(r.admin.FetchOffsets(r.Context(), "sluice-source-main"))["orders"]
	equal(t, "the group's offsets", []int64{committed[0].At, committed[1].At}, []int64{10, 10})

	r.produce(idRecords(21, 40, 2)...)
	var wrong kadm.Offsets
	wrong.AddOffset("orders", 0, 0, -1)
	wrong.AddOffset("orders", 1, 20, -1)
	Eventually(t, "the group is empty, and takes offsets", func() bool { return r.admin.CommitAllOffsets(r.Context(), "sluice-source-main", wrong) == nil })
	g.Start()
	r.caughtUp(g, "orders", 40)
	r.holdsOnce("orders", 40)
}

func TestSourceOnARestoredFolderPassesOverWhatWasDeliveredSince(t *testing.T) {
	r, _ := newTopicRig(t, 2)
	r.produce(idRecords(1, 20, 2)...)
	g := r.gateway(ordersTopic, growing)
	r.caughtUp(g, "orders", 20)
	g.Stop()
	backup := t.TempDir()
	succeed(t, os.CopyFS(backup, os.DirFS(g.Dir)))
	r.produce(idRecords(21, 40, 2)...)
	g.Start()
	r.caughtUp(g, "orders", 40)
	g.Stop()
	succeed(t, os.RemoveAll(g.Dir))
	succeed(t, os.CopyFS(g.Dir, os.DirFS(backup)))

	r.produce(idRecords(41, 60, 2)...)
	g.Start()
	Eventually(t, "the halt", func() bool { return g.Status("orders").State == "halted" })
	operate(t, g, "channel resolve orders --verify", 0)
	r.caughtUp(g, "orders", 40)
	r.holdsOnce("orders", 60)
}

func TestSourceOnARestoredFolderPassesOverEachRoutedTablesOwnRecords(t *testing.T) {
	r, _ := newTopicRig(t, 2)
	g := r.gateway(ordersTopic, growing+`, routes: [{table: AUDIT, continue: true, create: false}, {when: "id = 0", table: UNUSED}, {table_from: "'ORDERS'"}]`)
	awaitRows := func(received int) {
		awaitStream(t, g, "orders", "has delivered what it read", func(s sourcedStatus) bool {
			if s.State == "halted" {
				operate(t, g, "channel resolve orders --verify", 0)
			}
			return s.Rows.Received == received && s.Rows.Pending == 0
		})
	}
	g.SQL("CREATE TABLE audit (id INT, RECORD_METADATA VARIANT, _SLUICE_ROW VARCHAR)")
	r.produce(idRecords(1, 20, 2)...)
	awaitRows(40)
	g.Stop()
	backup := t.TempDir()
	succeed(t, os.CopyFS(backup, os.DirFS(g.Dir)))

	// One table falls behind, so the group's offsets do too.
	g.Start()
	g.SQL("ALTER TABLE audit RENAME TO audit_away")
	r.produce(idRecords(21, 40, 2)...)
	Eventually(t, "the other table has its rows", func() bool { return g.Value("SELECT COUNT(*) FROM orders") == "40" })
	g.Stop()
	g.SQL("ALTER TABLE audit_away RENAME TO audit")
	g.SQL("DELETE FROM orders WHERE id > 35")
	succeed(t, os.RemoveAll(g.Dir))
	succeed(t, os.CopyFS(g.Dir, os.DirFS(backup)))

	r.produce(idRecords(41, 60, 2)...)
	g.Start()
	awaitRows(120)
	r.holdsOnce("orders", 60)
	r.holdsOnce("audit", 60)
}

func TestGatewayWithAnotherDiskKeepsOutAndSaysWhy(t *testing.T) {
	r, _ := newTopicRig(t, 4)
	r.keepsASecondDiskOut()
}

func (r *topicRig) keepsASecondDiskOut() {
	t, takeOver := r.T, "start: {group: sluice-source-"+r.source+", table: true}"
	r.produce(idRecords(1, 40, 4)...)
	first := r.gateway(ordersTopic, growing)
	r.caughtUp(first, "orders", 40)
	second := r.gateway(ordersTopic, growing)
	contains(t, r.blocked(second, "separate disk").Remedy, "buffer.kafka", takeOver)
	r.produce(idRecords(41, 80, 4)...)
	r.caughtUp(first, "orders", 80)

	// The first disk is lost with rows that Snowflake never got. The remedy skips none, and repeats none.
	equal(t, "pause", Run(t, "stream", "pause", "orders", "--delivery", "--url", first.URL).Code, 0)
	r.produce(idRecords(81, 120, 4)...)
	awaitStream(t, first, "orders", "holds rows back", func(s sourcedStatus) bool { return s.Rows.Pending == 40 })
	first.Kill()
	r.reload(second, ordersTopic+", group: successor, "+takeOver, growing)
	r.caughtUp(second, "orders", 40)
	r.holdsOnce("orders", 120)
}

func TestAnUnorderedTableIsNoPlaceToStartFrom(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	r.produce(idRecords(1, 5, 1)...)
	var stopped kadm.Offsets
	stopped.AddOffset("orders", 0, 2, -1)
	succeed(t, r.admin.CommitAllOffsets(r.Context(), "former", stopped))
	g := r.gateway(ordersTopic+", start: {group: former, table: true}", growing+", order: none")
	contains(t, r.blocked(g, "order: none").Remedy, "remove start.table")
}

func TestTwoSourcesOfOneTopicEachFillTheirOwnTable(t *testing.T) {
	r, _ := newTopicRig(t, 2)
	r.SQL("CREATE DATABASE sales; CREATE SCHEMA sales.raw; CREATE DATABASE audit; CREATE SCHEMA audit.raw")
	r.produce(idRecords(1, 30, 2)...)
	g := StartGateway(t, r.Account, fmt.Sprintf(`
kafka_sources:
  sales: {brokers: [%[1]s], interval: 100ms, topics: [orders], stream: sales}
  audit: {brokers: [%[1]s], interval: 100ms, pattern: 'ord.*', streams: {'o.*s': audit}}
streams:
  sales: {create: true, table: SALES.RAW.ORDERS}
  audit: {create: true, table: AUDIT.RAW.ORDERS}`, r.broker))
	for _, stream := range []string{"sales", "audit"} {
		r.caughtUp(g, stream, 30)
		r.holdsOnce(stream+".raw.orders", 30)
	}
}

func TestPatternFindsNewTopicsAndPartitions(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	g := r.gateway("topics: [absent], pattern: 'orders.*', stream: orders", growing)
	r.blocked(g, "topic absent cannot be read")
	for _, topic := range []string{"absent", "orders.eu", "not-orders"} {
		r.makeTopic(topic, 1)
	}
	must(r.admin.CreatePartitions(r.Context(), 1, "orders"))
	records := idRecords(1, 4, 1)
	records[0].Topic, records[1].Topic, records[2].Partition, records[3].Topic = "absent", "orders.eu", 1, "not-orders"
	r.produce(records...)
	equal(t, "state", r.caughtUp(g, "orders", 3).State, "active")
	r.holdsOnce("orders", 3)
}

func TestGapsInOffsetsRaiseNoAlarm(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	r.readsOnlyCommittedRecords()
}

func (r *topicRig) readsOnlyCommittedRecords() {
	writer := r.newClient(kgo.TransactionalID("writer"))
	for id := 1; id <= 3; id++ {
		for _, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
			succeed(r.T, writer.BeginTransaction())
			succeed(r.T, writer.ProduceSync(r.Context(), idRecords(id, id, 1)...).FirstErr())
			succeed(r.T, writer.EndTransaction(r.Context(), end))
		}
	}
	g := r.gateway(ordersTopic, growing)
	awaitStream(r, g, "orders", "is past the last marker", func(s sourcedStatus) bool { return len(s.Kafka) == 1 && s.Kafka[0].Offset == 12 })

	// Retention then takes all that was read, markers and aborted records too.
	r.deleteBefore(12)
	g.Restart()
	s := r.caughtUp(g, "orders", 3)
	equal(r, "state, alarms and committed rows", fmt.Sprint(s.State, s.Alarms, s.Rows.Committed), "active[] 3")
	equal(r, "offsets", r.Value("SELECT LISTAGG(record_metadata:offset::INT, ' ') WITHIN GROUP (ORDER BY id) FROM orders"), "0 4 8")
	for line := range strings.Lines(g.Output()) {
		ofTheKill := strings.Contains(line, "a torn tail") || strings.Contains(line, "the copies of a checkpoint differ")
		if !ofTheKill && (strings.Contains(line, "WARN") || strings.Contains(line, "ERROR")) {
			r.Errorf("the log raises an alarm: %s", line)
		}
	}
}

func (r *topicRig) deleteBefore(offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, offset, -1)
	succeed(r.T, must(r.admin.DeleteRecords(r.Context(), offsets)).Error())
}

func TestRecordsDeletedUnreadAreReportedAndNeverSkippedInSilence(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	r.reportsDeletedRecords()
}

func (r *topicRig) reportsDeletedRecords() {
	r.produce(idRecords(1, 10, 1)...)
	g := r.gateway(ordersTopic, growing)
	r.caughtUp(g, "orders", 10)
	g.Kill()
	r.produce(idRecords(11, 30, 1)...)
	r.deleteBefore(25)
	g.Start()
	s := r.blocked(g, "deleted offsets 10 to 24 before they were read")
	equal(r, "received, state and lag", fmt.Sprintln(s.Rows.Received, s.Kafka[0].State, s.Kafka[0].Lag), "10 paused 5\n")

	r.reload(g, ordersTopic+", on_lost_records: continue", growing)
	r.caughtUp(g, "orders", 15)
	g.Restart()
	contains(r, fmt.Sprint(r.caughtUp(g, "orders", 15).Alarms), "deleted 15 offsets of partition 0")
}

func TestOffsetsThatTheBrokerReusedAreReadAgain(t *testing.T) {
	r, cluster := newTopicRig(t, 1)
	r.produce(idRecords(1, 10, 1)...)
	g := r.gateway(ordersTopic, growing)
	r.caughtUp(g, "orders", 10)
	g.Kill()
	// The broker says once that the leader we read from wrote only six records, so the other four are new.
	cluster.ControlKey(int16(kmsg.OffsetForLeaderEpoch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		response, _ := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
		response.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: "orders", Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 6}}}}
		return response, nil, true
	})
	g.Start()
	r.caughtUp(g, "orders", 14)
	g.Await("ERROR.*reused their offsets.*from=6 to=9")
}

func TestBadRecordMakesOneDeadLetterThatReplaysOnce(t *testing.T) {
	r, cluster := newTopicRig(t, 1)
	write := r.avroWriter("orders-value", `{"name":"id","type":"long"},{"name":"note","type":"string"}`)
	var bad []byte
	for id := 1; id <= 10; id++ {
		value := write(map[string]any{"id": id, "note": "ok"})
		if id == 5 {
			value = write(map[string]any{"id": id, "note": "too long"})
			bad = value
		}
		r.produce(&kgo.Record{Key: fmt.Append(nil, "k", id), Value: value})
	}
	r.SQL("CREATE TABLE orders (id INT, note VARCHAR(2), record_metadata VARIANT)")
	g := r.gateway(ordersTopic, "")
	for range 3 {
		awaitStream(t, g, "orders", "has the records", func(s sourcedStatus) bool { return s.Rows.Received >= 10 })
		g.Restart()
	}
	equal(t, "counts", r.caughtUp(g, "orders", 10).Rows, Counts{Received: 10, Committed: 9, DeadLettered: 1})
	equal(t, "the letter", r.Value(`SELECT code || ' ' || PARSE_JSON(context):spec.records.record.offset || ' ' || LOWER(HEX_ENCODE(original_binary))
		FROM sluice_dead_letters`), fmt.Sprintf("too_long 4 %x", bad))

	cluster.Close()
	r.registry.Close()
	r.SQL("ALTER TABLE orders ALTER COLUMN note SET DATA TYPE VARCHAR(20)")
	g.Restart()
	Eventually(t, "the letter is replayed", func() bool { return Run(t, "dlq", "replay", "orders", "--url", g.URL).Code == 0 })
	Run(t, "dlq", "replay", "orders", "--url", g.URL)
	equal(t, "counts", g.Settle("orders"), Counts{Received: 10, Committed: 10})
	r.holdsOnce("orders", 10)
	equal(t, "its metadata", r.Value("SELECT record_metadata:key::STRING || ' ' || record_metadata:offset FROM orders WHERE id = 5"), "k5 4")
}

func TestRejectBatchPausesOnlyItsPartitionAtTheVeryRecord(t *testing.T) {
	r, _ := newTopicRig(t, 2)
	records := idRecords(1, 100, 2)
	records[60].Value = []byte(`{"id":61,"surprise":true}`) // The 31st of partition 1.
	r.produce(records...)
	const strict = "columns: {id: INT}, on_bad_row: reject_batch"
	g := r.gateway(ordersTopic, strict)
	contains(t, r.blocked(g, "offset 30 is refused").Cause, "partition 1 of topic orders", "SURPRISE")
	s := awaitStream(t, g, "orders", "has the rest", func(s sourcedStatus) bool { return s.Rows.Committed == 80 })
	equal(t, "partitions", fmt.Sprintln(s.Kafka[0].State, s.Kafka[0].Lag, s.Kafka[1].State, s.Kafka[1].Lag), "reading 0 paused 20\n")
	printed := strings.Join(strings.Fields(Run(t, "status", "orders", "--url", g.URL).Stdout), " ")
	contains(t, printed, "TOPIC PARTITION STATE OFFSET LAG", "orders 1 paused 30 20", "SOURCE KIND STATE LAG main kafka paused 20", "on_bad_row to dead_letter")
	metrics, err := http.Get(g.URL + "/metrics")
	succeed(t, err)
	defer metrics.Body.Close()
	contains(t, string(must(io.ReadAll(metrics.Body))), `sluice_kafka_lag{stream="orders",topic="orders"} 20`,
		`sluice_source_lag{source="kafka/main",stream="orders"} 20`, `sluice_source_paused{source="kafka/main",stream="orders"} 1`)

	r.SQL("ALTER TABLE orders ADD COLUMN surprise BOOLEAN")
	equal(t, "state", r.caughtUp(g, "orders", 100).State, "active")
	r.holdsOnce("orders", 100)
}

func TestTombstoneIsCountedAndThePositionAdvances(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	r.produce(append(idRecords(1, 1, 1), &kgo.Record{Key: []byte("gone")})...)
	g := r.gateway(ordersTopic, growing)
	s := r.caughtUp(g, "orders", 2)
	equal(t, "counts", s.Rows, Counts{Received: 2, Committed: 1, Filtered: 1})
	equal(t, "offset", s.Kafka[0].CommittedOffset, 2)

	g.Stop()
	r.produce(&kgo.Record{Key: []byte("kept")})
	r.reconfigure(g, ordersTopic+", tombstones: keep", growing)
	g.Start()
	r.caughtUp(g, "orders", 3)
	equal(t, "the kept one", r.Value("SELECT record_metadata:key::STRING FROM orders WHERE id IS NULL"), "kept")
}

func TestSourceWithAWrongPasswordSaysSoAndGoesOnAfterAReload(t *testing.T) {
	t.Parallel()
	cluster := must(kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "u", "right")))
	t.Cleanup(cluster.Close)
	r := rigOn(t, cluster.ListenAddrs()[0], StartEmulator(t).Account)
	const login = ordersTopic + ", tls: false, sasl: {mechanism: scram-sha-256, user: u, password: %s}"
	g := r.gateway(fmt.Sprintf(login, "mistaken"), growing)
	contains(t, r.blocked(g, "Kafka cannot be reached").Remedy, "credentials")
	r.reload(g, fmt.Sprintf(login, "right"), growing)
	equal(t, "state", r.caughtUp(g, "orders", 0).State, "active")
}

func TestBrokersWithoutTopicIDsAreRefused(t *testing.T) {
	r, _ := newTopicRig(t, 1, kfake.MaxVersions(kversion.V2_7_0()))
	r.produce(idRecords(1, 5, 1)...)
	s := r.blocked(r.gateway(ordersTopic, growing), "the brokers give topic orders no id")
	contains(t, s.Remedy, "Kafka 2.8", "start: {group: sluice-source-main, table: true}")
	equal(t, "received", s.Rows.Received, 0)
}

func TestRenamedStreamDoesNotLoadItsTableAgain(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	r.produce(idRecords(1, 10, 1)...)
	const former = "kafka_sources: {main: {brokers: [%s], interval: 100ms, topics: [orders], stream: former}}\nstreams: {former: {create: true, table: ORDERS}}"
	g := StartGateway(t, r.Account, fmt.Sprintf(former, r.broker))
	r.caughtUp(g, "former", 10)

	const cause, goOn = "into stream former, and stream orders would get the same records again", "start: {group: sluice-source-main, table: true}"
	r.reload(g, ordersTopic, "table: ORDERS")
	contains(t, r.blocked(g, cause).Remedy, goOn)
	g.Restart()
	equal(t, "received", r.blocked(g, cause).Rows.Received, 0)

	r.produce(idRecords(11, 15, 1)...)
	r.reload(g, ordersTopic+", group: successor, "+goOn, "table: ORDERS")
	r.caughtUp(g, "orders", 5)
	r.holdsOnce("orders", 15)
}

func TestRenamedSourceAndStreamDoNotLoadTheirTableAgain(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	named := func(name, table, more string) string {
		return fmt.Sprintf("kafka_sources: {%[1]s: {brokers: [%[2]s], interval: 100ms, topics: [orders], stream: %[1]s, %[3]s}}\n"+
			"streams: {%[1]s: {create: true, table: %[4]s}}", name, r.broker, more, table)
	}
	g := StartGateway(t, r.Account, named("former", "ORDERS", ""))
	reload := func(config string) {
		succeed(t, os.WriteFile(g.ConfigFile, []byte(config), 0o600))
		operate(t, g, "reload", 0)
	}
	r.produce(idRecords(1, 10, 1)...)
	r.caughtUp(g, "former", 10)

	const cause = "stream former has read partition 0 of topic orders up to offset 10"
	reload(named("orders", "ORDERS", ""))
	contains(t, r.blocked(g, cause).Remedy, "start: {group: GROUP}", "sluice stream remove former")
	g.Restart()
	equal(t, "received", r.blocked(g, cause).Rows.Received, 0)

	r.produce(idRecords(11, 15, 1)...)
	reload(named("orders", "ORDERS", "start: {group: sluice-source-former}"))
	r.caughtUp(g, "orders", 5)
	r.holdsOnce("orders", 15)

	// The former stream has a position of its own, which is now behind.
	r.produce(idRecords(16, 16, 1)...)
	r.caughtUp(g, "orders", 6)
	reload(named("former", "ORDERS", ""))
	awaitStream(t, g, "former", "is blocked", func(s sourcedStatus) bool { return strings.Contains(s.Cause, "stream orders has read") })
	r.produce(idRecords(17, 20, 1)...)
	reload(named("former", "ORDERS", "start: {group: sluice-source-orders}"))
	r.caughtUp(g, "former", 14)
	r.holdsOnce("orders", 20)

	reload(named("elsewhere", "COPIES", ""))
	r.caughtUp(g, "elsewhere", 20)

	reload(named("again", "COPIES", ""))
	awaitStream(t, g, "again", "is blocked", func(s sourcedStatus) bool { return strings.Contains(s.Cause, "stream elsewhere has read") })
	operate(t, g, "stream remove elsewhere", 0)
	r.caughtUp(g, "again", 20)
}

func TestStreamSkipsNothingThatAFormerOneReadIntoOtherTables(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	named := func(name, more string) string {
		return fmt.Sprintf("kafka_sources: {%[1]s: {brokers: [%[2]s], interval: 100ms, topics: [orders], stream: %[1]s, %[3]s}}\n"+
			`streams: {%[1]s: {create: true, routes: [{table_from: "IFF(id = 11, '%[1]s_other', '%[1]s_orders')"}]}}`, name, r.broker, more)
	}
	g := StartGateway(t, r.Account, named("green", ""))
	reload := func(config string) {
		succeed(t, os.WriteFile(g.ConfigFile, []byte(config), 0o600))
		operate(t, g, "reload", 0)
	}
	r.produce(idRecords(1, 10, 1)...)
	r.caughtUp(g, "green", 10)
	reload(named("blue", "start: {group: sluice-source-green}"))
	r.produce(idRecords(11, 15, 1)...)
	r.caughtUp(g, "blue", 5)

	reload(named("green", "start: {group: sluice-source-blue}"))
	r.produce(idRecords(16, 20, 1)...)
	Eventually(t, "the last record is in", func() bool { return g.Value("SELECT MAX(id) FROM green_orders") == "20" })
	equal(t, "rows received", g.Settle("green").Received, 20)
}

func TestUndoneRenameFindsATableThatTableFromMadeAndItsLogDoesNotKnow(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	named := func(name, tables, more string) string {
		return fmt.Sprintf("kafka_sources: {%[1]s: {brokers: [%[2]s], interval: 100ms, topics: [orders], stream: %[1]s, %[4]s}}\n"+
			"streams: {%[1]s: {create: true, %[3]s}}", name, r.broker, tables, more)
	}
	const fromRows = `routes: [{table_from: "'ORDERS'"}]`
	g := StartGateway(t, r.Account, "streams: {green: {create: true, on_new_field: add, "+fromRows+"}}")
	operate(t, g, "send green --wait "+WriteFile(t, "a.ndjson", `{"id":1}`+"\n"), 0)
	reloadWith(t, g, "streams: {other: {create: true}}")
	operate(t, g, "stream remove green", 0)
	reloadWith(t, g, named("green", "on_new_field: add, "+fromRows, ""))
	awaitStream(t, g, "green", "has a position", func(s sourcedStatus) bool { return hasPosition(g, "green") })
	r.caughtUp(g, "green", 0)

	reloadWith(t, g, named("blue", "on_new_field: add, table: ORDERS", ""))
	r.produce(idRecords(2, 10, 1)...)
	r.caughtUp(g, "blue", 9)
	reloadWith(t, g, named("green", "on_new_field: add, "+fromRows, ""))
	status := awaitStream(t, g, "green", "pauses or reads", func(s sourcedStatus) bool { return s.State == "blocked" || s.Rows.Committed > 0 })
	equal(t, "the table", ordersIDs(g), "10 rows, 10 ids")
	contains(t, status.Cause, "stream blue has read")
}

func hasPosition(g *Gateway, stream string) bool {
	var page intake.ProducerPage
	g.Get("/v1/streams/"+stream+"/producers", &page)
	return len(page.Producers) > 0 && page.Producers[0].LastSequence > 0
}

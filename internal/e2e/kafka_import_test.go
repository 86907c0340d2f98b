package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestCutOverFromTheConnectorNeitherSkipsNorRepeats(t *testing.T) {
	r, _ := newTopicRig(t, 2)
	r.takesOverFromAConnector()
}

func (r *topicRig) takesOverFromAConnector() {
	// The connector has loaded the first 20 records, and has told its group of 3 in one partition and none in the other.
	records := idRecords(1, 40, 2)
	r.produce(records...)
	rows := []string{`SELECT PARSE_JSON('{"topic":"orders","partition":0,"offset":900,"SnowflakeConnectorPushTime":1}'), NULL`} // Of an earlier topic.
	for _, record := range records[:20] {
		rows = append(rows, fmt.Sprintf(`SELECT PARSE_JSON('{"topic":"orders","partition":%d,"offset":%d,"SnowflakeConnectorPushTime":2}'), PARSE_JSON('%s')`,
			record.Partition, record.Offset, record.Value))
	}
	r.SQL("CREATE TABLE loaded (record_metadata VARIANT, record_content VARIANT); INSERT INTO loaded " + strings.Join(rows, " UNION ALL "))
	connector := r.newClient(kgo.ConsumerGroup("connect-sink"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
	succeed(r.T, connector.PollFetches(r.Context()).Err())
	succeed(r.T, connector.CommitRecords(r.Context(), records[4]))

	imported := Run(r, "import", "kafka-connect", "--brokers", r.broker, WriteFile(r, "sink.properties", `
name=sink
connector.class=com.snowflake.kafka.connector.SnowflakeSinkConnector
topics=orders
snowflake.topic2table.map=orders:loaded
value.converter=com.snowflake.kafka.connector.records.SnowflakeJsonConverter
buffer.flush.time=120`))
	contains(r, imported.Stderr, "Not carried over:\n  buffer.flush.time: ")
	_, rest, _ := strings.Cut(imported.Stdout, "kafka_sources:\n  sink:\n") // The account is the emulator.
	g := StartGateway(r.T, r.Account, "kafka_sources:\n  sink:\n    interval: 100ms\n"+rest)
	equal(r, "received", r.blocked(g, "group is still running").Rows.Received, 0)
	connector.Close()
	r.caughtUp(g, "orders", 20)
	r.holdsOnce("(SELECT record_content:id::INT AS id FROM loaded WHERE record_content IS NOT NULL)", 40)
}

func TestSourceStartsAtATimeAndNeverAtAGroupThatDoesNotExist(t *testing.T) {
	r, _ := newTopicRig(t, 2)
	records := idRecords(0, 3, 1)
	for i, record := range records {
		record.Timestamp = time.Date(2026, 3, 8+i, 0, 0, 0, 0, time.UTC)
		r.produce(record)
	}
	g := r.gateway(ordersTopic+", start: {group: misspelt}", growing)
	r.blocked(g, "that group has no offsets")
	r.reload(g, ordersTopic+`, start: {time: "2026-03-09T00:00:00Z"}`, growing)
	r.caughtUp(g, "orders", 3)
	r.holdsOnce("orders", 3)
}

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
)

func TestAvroLogicalTypesMakeTheColumnsAndANewFieldAddsOne(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	const first = `{"name":"id","type":"long"},{"name":"fee","type":["null",{"type":"bytes","logicalType":"decimal","precision":12,"scale":3}]}`
	old := r.avroWriter("v1", first)
	newer := r.avroWriter("v2", first+`,{"name":"day","type":{"type":"int","logicalType":"date"}},{"name":"paid","type":{"type":"long","logicalType":"timestamp-micros"}}`)
	prefix := old(map[string]any{"id": 0, "fee": nil})[:5]
	r.produce(&kgo.Record{Value: append(prefix, 0x02, 0x02, 0x04, 0xff, 0x06)})
	g := r.gateway(ordersTopic, growing)
	r.caughtUp(g, "orders", 1)
	at := time.Date(2026, 3, 9, 14, 5, 6, 7000, time.UTC)
	r.produce(&kgo.Record{Value: newer(map[string]any{"id": 2, "fee": nil, "day": at, "paid": at})}, &kgo.Record{Value: old(map[string]any{"id": 3, "fee": nil})})
	r.caughtUp(g, "orders", 3)

	types := r.columnTypes("orders")
	equal(t, "types", []string{types["FEE"], types["DAY"], types["PAID"]}, []string{"NUMBER(12,3)", "DATE", "TIMESTAMP_LTZ(9)"})
	equal(t, "fee", r.Value("SELECT fee FROM orders WHERE id = 1"), "-0.250")
	equal(t, "times", r.Value("SELECT id FROM orders WHERE day = '2026-03-09' AND paid = '2026-03-09T14:05:06.000007Z'::TIMESTAMP_TZ"), "2")
	r.holdsOnce("orders", 3)
}

func TestEveryFramingAndKindOfSchemaIsRead(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	r.register("money.proto", sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; package m; message Money { int64 cents = 1; }`})
	proto := r.register("proto", sr.Schema{
		Type: sr.TypeProtobuf, References: []sr.SchemaReference{{Name: "money.proto", Subject: "money.proto", Version: 1}},
		Schema: `syntax = "proto3"; import "money.proto"; import "confluent/meta.proto"; import "google/protobuf/timestamp.proto";
			message First { int64 id = 1 [(confluent.field_meta) = {doc: "d"}]; }
			message Second { map<string, string> tags = 1; message Inner { int64 id = 1; m.Money price = 2; google.protobuf.Timestamp paid = 3; } }`,
	})
	r.register("money", sr.Schema{Schema: `{"type":"record","name":"m.Money","fields":[{"name":"cents","type":"long"}]}`})
	referring := r.register("avro", sr.Schema{
		References: []sr.SchemaReference{{Name: "m.Money", Subject: "money", Version: 1}},
		Schema:     `{"type":"record","name":"Order","fields":[{"name":"id","type":"long"},{"name":"price","type":"m.Money"}]}`,
	})
	jsonSchema := r.register("json", sr.Schema{Type: sr.TypeJSON,
		Schema: `{"type":"object","properties":{"id":{"type":"integer"},"code":{"type":"string"},"due":{"type":["string","null"],"format":"date"}}}`})
	registered, _ := r.registry.GetSchema("avro", 1)
	guid := must(new(sr.ConfluentHeader).AppendEncodeGUID(nil, registered.GUID, nil))
	r.produce(
		&kgo.Record{Value: slices.Concat(proto, []byte{0, 0x08, 1})},
		&kgo.Record{Value: slices.Concat(proto, []byte{4, 2, 0, 0x08, 2, 0x12, 2, 0x08, 20})},
		&kgo.Record{Value: slices.Concat(referring, []byte{6, 60})},
		&kgo.Record{Value: slices.Concat(guid, []byte{8, 80})},
		&kgo.Record{Value: []byte{10, 100}, Headers: []kgo.RecordHeader{{Key: "__value_schema_id", Value: guid}}},
		&kgo.Record{Value: slices.Concat(jsonSchema, []byte(`{"id":6,"code":"2026-03-09","due":null}`))},
		&kgo.Record{Value: []byte(`{"id":7}`)},
		&kgo.Record{Value: slices.Concat(proto, []byte{2, 18, 0x08, 1})}, // There is no tenth message.
		&kgo.Record{Value: slices.Concat(referring, []byte{6})},
	)
	g := r.gateway(ordersTopic, growing)
	equal(t, "counts", r.caughtUp(g, "orders", 9).Rows, Counts{Received: 9, Committed: 7, DeadLettered: 2})
	r.holdsOnce("orders", 7)
	equal(t, "prices", r.Value("SELECT LISTAGG(price:cents::INT, ' ') WITHIN GROUP (ORDER BY id) FROM orders"), "20 30 40 50")
	types := r.columnTypes("orders")
	equal(t, "types", []string{types["CODE"], types["DUE"], types["PAID"]}, []string{"VARCHAR(16777216)", "DATE", "TIMESTAMP_LTZ(9)"})
}

func TestRegistryThatIsAwayPausesTheSourceAndMakesNoDeadLetters(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	var status atomic.Int32
	status.Store(http.StatusServiceUnavailable)
	r.registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		code := int(status.Load())
		if code != 0 {
			w.WriteHeader(code)
		}
		return code != 0
	})
	write := r.avroWriter("orders-value", `{"name":"id","type":"long"}`)
	r.produce(idRecords(1, 1, 1)[0], &kgo.Record{Value: write(map[string]any{"id": 2})}, &kgo.Record{Value: []byte{0, 0, 0, 0, 99, 2}}, idRecords(3, 3, 1)[0])
	lenient := ordersTopic + ", on_unknown_schema: dead_letter"
	g := r.gateway(lenient, growing)
	contains(t, r.blocked(g, "status 503").Remedy, "registry.url")
	status.Store(http.StatusNotFound) // As from a proxy that has lost its route.
	s := r.blocked(g, "status 404")
	equal(t, "received and lag", []int{s.Rows.Received, s.Kafka[0].Lag}, []int{1, 3})

	g.Stop()
	r.reconfigure(g, ordersTopic, growing)
	status.Store(0)
	g.Start()
	equal(t, "received", r.blocked(g, "the registry has no schema 99").Rows.Received, 2)
	r.reload(g, lenient, growing)
	equal(t, "counts", r.caughtUp(g, "orders", 4).Rows, Counts{Received: 4, Committed: 3, DeadLettered: 1})
	r.holdsOnce("orders", 3)
}

func TestWithoutSchematizationRowsAreAsTheConnectorWritesThem(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	key := r.register("orders-key", sr.Schema{Schema: `"long"`})
	r.produce(&kgo.Record{
		Key: append(key, 14), Value: r.avroWriter("orders-value", `{"name":"id","type":"long"}`)(map[string]any{"id": 1}), Timestamp: time.UnixMilli(1500),
		Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("old")}, {Key: "raw", Value: []byte{0xff}}, {Key: "trace", Value: []byte("new")}, {Key: "none"}},
	})
	r.caughtUp(r.gateway(ordersTopic+", schematize: false, keys: auto", "ingested_at: false, row_id: false"), "orders", 1)
	equal(t, "columns", r.columnTypes("orders"), map[string]string{"RECORD_CONTENT": "VARIANT", "RECORD_METADATA": "VARIANT"})
	row := r.SQL("SELECT * FROM orders")[0]
	metadata, _ := row["RECORD_METADATA"].(map[string]any)
	pushed, _ := metadata["SnowflakeConnectorPushTime"].(json.Number)
	if age := time.Since(time.UnixMilli(must(pushed.Int64()))); age < 0 || age > time.Hour {
		t.Errorf("the push time is %v ago", age)
	}
	equal(t, "row", string(must(json.Marshal(row))), fmt.Sprintf(`{"RECORD_CONTENT":{"id":1},"RECORD_METADATA":{"CreateTime":1500,"SnowflakeConnectorPushTime":%s,`+
		`"headers":{"none":null,"raw":"ff","trace":"new"},"key":7,"offset":0,"partition":0,"topic":"orders"}}`, pushed))
}

func TestKeyThatOnlyLooksFramedIsNamedAsTheCause(t *testing.T) {
	r, _ := newTopicRig(t, 1)
	r.produce(&kgo.Record{Key: []byte{0, 0, 0, 0, 0, 0, 0, 42}, Value: []byte(`{"id":1}`)}) // A Java long.
	g := r.gateway(ordersTopic+", keys: auto", growing)
	contains(t, r.blocked(g, "the key of the record at offset 0").Remedy, "keys: text")
	r.reload(g, ordersTopic+", keys: text", growing)
	r.caughtUp(g, "orders", 1)
	equal(t, "key", r.Value("SELECT record_metadata:key::STRING FROM orders"), "000000000000002a")
}

package e2e

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The scenarios that lean most on a broker's behaviour, which the other tests take from a fake.
func TestSourceOnKafka(t *testing.T) {
	broker := StartKafka(t)
	for i, scenario := range []struct {
		name       string
		partitions int32
		run        func(*topicRig)
	}{
		{"topic made again", 1, (*topicRig).readsATopicMadeAgain},
		{"transactions", 1, (*topicRig).readsOnlyCommittedRecords},
		{"retention", 1, (*topicRig).reportsDeletedRecords},
		{"cut-over", 2, (*topicRig).takesOverFromAConnector},
		{"second disk", 4, (*topicRig).keepsASecondDiskOut},
		{"broker restart", 2, func(r *topicRig) { r.outlivesItsBroker(broker) }},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			r := rigOn(t, broker.Addr, StartEmulator(t).Account)
			r.source = fmt.Sprint("s", i)                     // The last scenario's gateway is still in its group.
			_, _ = r.admin.DeleteTopic(t.Context(), "orders") // The first scenario finds none.
			r.makeTopic("orders", scenario.partitions)
			scenario.run(r)
		})
	}
}

func (r *topicRig) outlivesItsBroker(broker *Broker) {
	r.produce(idRecords(1, 100, 2)...)
	g := r.gateway(ordersTopic, growing)
	r.caughtUp(g, "orders", 100)
	broker.Kill()
	broker.Start()
	r.produce(idRecords(101, 200, 2)...)
	r.caughtUp(g, "orders", 200)
	r.holdsOnce("orders", 200)
}

func TestClusterSharesASourceAndOutlivesANode(t *testing.T) {
	r, _ := newTopicRig(t, 6)
	f := &fleet{T: t, Account: r.Account, brokers: []string{r.broker}, name: "c", config: r.config("pattern: '.*', stream: orders", "shards: 2, columns: {id: INT}")}
	r.produce(idRecords(1, 600, 6)...)
	first, second := f.add(), f.add()
	Eventually(t, "each node has partitions", func() bool {
		group := must(r.admin.DescribeGroups(t.Context(), "sluice-source-main"))["sluice-source-main"]
		shares := 0
		for _, member := range group.Members {
			if assigned, ok := member.Assigned.AsConsumer(); ok && len(assigned.Topics) > 0 && len(assigned.Topics[0].Partitions) > 0 {
				shares++
			}
		}
		return shares == 2
	})
	r.produce(idRecords(601, 1200, 6)...)
	r.caughtUp(first, "orders", 1200)
	equal(t, "partitions that the other node reports", len(r.caughtUp(second, "orders", 1200).Kafka), 6)

	r.produce(idRecords(1201, 1800, 6)...)
	first.Kill()
	r.produce(idRecords(1801, 2400, 6)...)
	r.caughtUp(second, "orders", 2400)
	r.holdsOnce("orders", 2400)
}

func TestMillionRecordsFromKafkaLandOnceThroughTenKills(t *testing.T) {
	const records, partitions, kills = 1_000_000, 8, 10
	if os.Getenv("SLUICE_MILLION") == "" {
		t.Skip("set SLUICE_MILLION=1 and SLUICE_KAFKA=1 to run it")
	}
	r := rigOn(t, StartKafka(t).Addr, StartEmulator(t, "--no-throttle").Account)
	r.makeTopic("orders", partitions)
	cents := r.producePayments(records, partitions)

	g := r.gateway(ordersTopic+", interval: 2s", growing)
	var cpu time.Duration
	peak := 0
	kill := func() {
		peak = max(peak, peakMiB(t, g.PID()))
		g.Kill()
		cpu += g.cmd.ProcessState.UserTime() + g.cmd.ProcessState.SystemTime()
	}
	for i := 1; i <= kills; i++ {
		s := awaitStream(t, g, "orders", "has gone further", func(s sourcedStatus) bool { return s.Rows.Received >= i*records/(kills+2) })
		if kill(); s.Rows.Committed == records {
			t.Fatalf("kill %d came after the end", i)
		}
		t.Logf("killed at %d rows received and %d committed", s.Rows.Received, s.Rows.Committed)
		g.Start()
	}
	equal(t, "counts", r.caughtUp(g, "orders", records).Rows, Counts{Received: records, Committed: records})
	kill()

	r.holdsOnce("orders", records)
	equal(t, "cents", r.Value("SELECT (SUM(amount) * 100)::INT FROM orders"), fmt.Sprint(cents))
	equal(t, "places", r.Value("SELECT COUNT(DISTINCT record_metadata:partition || '/' || record_metadata:offset) FROM orders"), fmt.Sprint(records))
	t.Logf("%.1f CPU-seconds: %.0f rows a CPU-second; peak memory %d MiB", cpu.Seconds(), records/cpu.Seconds(), peak)
}

// producePayments returns the sum of their amounts.
func (r *topicRig) producePayments(count, partitions int) (cents int64) {
	write := r.avroWriter("orders-value", `{"name":"id","type":"long"},{"name":"merchant","type":"string"},{"name":"customer","type":"string"},
		{"name":"amount","type":{"type":"bytes","logicalType":"decimal","precision":12,"scale":2}},{"name":"currency","type":"string"},
		{"name":"status","type":{"type":"enum","name":"Status","symbols":["AUTHORIZED","CAPTURED"]}},
		{"name":"created","type":{"type":"long","logicalType":"timestamp-micros"}},{"name":"note","type":["null","string"]}`)
	random, start := rand.New(rand.NewPCG(1, 0)), time.Date(2026, 3, 9, 0, 0, 0, 0, time.UTC)
	var batch []*kgo.Record
	for id := 1; id <= count; id++ {
		amount, customer := random.Int64N(100_000), fmt.Sprintf("cus_%016x", random.Uint64())
		cents += amount
		batch = append(batch, &kgo.Record{Partition: int32(id % partitions), Key: []byte(customer), Value: write(map[string]any{
			"id": id, "merchant": fmt.Sprint("merchant_", random.IntN(5000)), "customer": customer, "amount": big.NewRat(amount, 100),
			"currency": "EUR", "status": "CAPTURED", "created": start.Add(time.Duration(id) * time.Millisecond), "note": nil,
		})})
		if len(batch) == 10_000 || id == count {
			r.produce(batch...)
			batch = nil
		}
	}
	return cents
}

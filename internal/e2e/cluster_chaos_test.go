package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
)

const (
	stormConfig    = "streams: {storm: {create: true, shards: 6, columns: {producer: VARCHAR, n: NUMBER}}}"
	stormBatchRows = 10
	httpSenders    = 18
	sdkSenders     = 4
)

// A storm is producers that retry, on any node, while things fail around them.
type storm struct {
	*fleet
	urls     atomic.Pointer[[]string] // the nodes that the load balancer believes in
	senders  []*sender
	stopping atomic.Bool
	running  sync.WaitGroup
}

type sender struct {
	name string

	mu      sync.Mutex
	rows    int // acknowledged
	lastAck time.Time
	silence time.Duration // the longest between two acknowledgements
}

func (s *sender) acknowledge(rows int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.lastAck.IsZero() {
		s.silence = max(s.silence, time.Since(s.lastAck))
	}
	s.rows, s.lastAck = s.rows+rows, time.Now()
}

func (s *sender) acknowledged() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rows
}

func (s *sender) batch(sequence int) string {
	var b strings.Builder
	for i := range stormBatchRows {
		fmt.Fprintf(&b, `{"producer":%q,"n":%d}`+"\n", s.name, (sequence-1)*stormBatchRows+i)
	}
	return b.String()
}

// startStorm connects the SDK's producers to the first node, which must live on.
func startStorm(f *fleet) *storm {
	s := &storm{fleet: f}
	s.balance(f.nodes...)
	ctx, cancel := context.WithCancel(f.Context())
	for i := range httpSenders + sdkSenders {
		from := &sender{name: fmt.Sprint("p", i)}
		s.senders = append(s.senders, from)
		if i < httpSenders {
			s.running.Go(func() { s.sendHTTP(ctx, from, rand.New(rand.NewPCG(uint64(i), 0))) })
			continue
		}
		p := f.open(f.nodes[0].URL, "storm", client.ProducerOptions{Name: from.name, OnResult: func(r client.Result) { from.acknowledge(r.Accepted) }})
		s.running.Go(func() { s.sendSDK(ctx, from, p) })
	}
	f.Cleanup(func() {
		cancel()
		s.running.Wait()
	})
	s.endure("the start", func() {})
	return s
}

func (s *storm) balance(nodes ...*Gateway) {
	var urls []string
	for _, g := range nodes {
		urls = append(urls, g.URL)
	}
	s.urls.Store(&urls)
}

func (s *storm) sendHTTP(ctx context.Context, from *sender, random *rand.Rand) {
	for sequence := 1; !s.stopping.Load() && ctx.Err() == nil; sequence++ {
		for ctx.Err() == nil {
			urls := *s.urls.Load()
			g := Gateway{Process: &Process{URL: urls[random.IntN(len(urls))]}}
			attempt, cancel := context.WithTimeout(ctx, 2*time.Second)
			a, err := g.TryPost(attempt, "storm", from.batch(sequence), numbered(from.name, sequence, "Sluice-After", fmt.Sprint(sequence-1))...)
			cancel()
			if a.Status == http.StatusOK && err == nil {
				from.acknowledge(a.Accepted)
				break
			}
			if err == nil && !a.Retryable {
				s.Errorf("%s, batch %d: %+v", from.name, sequence, a)
				return
			}
			time.Sleep(50 * time.Millisecond)
		}
		time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
	}
}

func (s *storm) sendSDK(ctx context.Context, from *sender, p *client.Producer) {
	var err error
	for sequence := 1; !s.stopping.Load() && err == nil; sequence++ {
		err = p.SendBatch(ctx, []byte(from.batch(sequence)), "")
		time.Sleep(40 * time.Millisecond)
	}
	if err == nil {
		err = p.Close(ctx)
	}
	if err != nil && ctx.Err() == nil {
		s.Errorf("%s: %v", from.name, err)
	}
}

// endure causes a fault, and returns once every producer has had further rows
// taken. It reports the longest that any of them went without.
func (s *storm) endure(what string, fault func()) {
	s.Helper()
	fault()
	var before []int
	for _, from := range s.senders {
		before = append(before, from.acknowledged())
	}
	for i, from := range s.senders {
		Eventually(s, from.name+" goes on after "+what, func() bool { return from.acknowledged() > before[i]+10*stormBatchRows || s.Failed() })
	}
	var silence time.Duration
	for _, from := range s.senders {
		from.mu.Lock()
		silence, from.silence = max(silence, from.silence), 0
		from.mu.Unlock()
	}
	s.Logf("%s: the longest wait between acknowledgements was %v", what, silence.Round(10*time.Millisecond))
}

// audit checks that the table has each acknowledged row once, in the order sent.
func (s *storm) audit() {
	s.stopping.Store(true)
	s.running.Wait()
	total := 0
	for _, from := range s.senders {
		total += from.rows
	}
	equal(s, "counts", s.nodes[0].Settle("storm"), Counts{Received: total, Committed: total})
	next := map[any]int{}
	for _, row := range s.SQL("SELECT PRODUCER, N FROM STORM") { // The emulator keeps the order of arrival.
		if want := next[row["PRODUCER"]]; fmt.Sprint(row["N"]) != fmt.Sprint(want) {
			s.Fatalf("%v has row %v where %d should be", row["PRODUCER"], row["N"], want)
		}
		next[row["PRODUCER"]]++
	}
	for _, from := range s.senders {
		equal(s, "the rows of "+from.name, next[from.name], from.rows)
	}
	s.Logf("%d rows, each once and in order", total)
}

func (s *storm) replace(i int) {
	s.nodes[i] = StartGateway(s, s.Account, s.settings())
	s.balance(s.nodes...)
}

func (s *storm) loseNodes() {
	s.endure("a node is killed", func() {
		s.nodes[1].Kill()
		s.must(os.RemoveAll(s.nodes[1].Dir))
	})
	s.endure("a node joins", func() { s.replace(1) })
	s.endure("a node freezes", func() {
		s.freeze(s.nodes[2])
		s.balance(s.nodes[:2]...)
	})
	s.endure("it wakes", func() {
		s.balance(s.nodes...)
		s.nodes[2].Signal(syscall.SIGCONT)
		s.nodes[2].Await("gone on without this node")
	})
	s.endure("a node stops", func() {
		s.nodes[1].Stop()
		s.balance(s.nodes[0], s.nodes[2])
	})
	s.endure("a node joins", func() { s.replace(1) })
}

func TestAClusterOutlivesItsNodesOnAFakeBroker(t *testing.T) {
	t.Parallel()
	f := newFleet(t, startFakeKafka(t), stormConfig)
	f.nodeTimeout = 2 * time.Second
	for range 3 {
		f.add()
	}
	s := startStorm(f)
	s.loseNodes()
	s.audit()
}

// SLUICE_KAFKA_ROUNDS makes it a soak.
func TestAClusterOutlivesItsNodesAndARestartOfKafka(t *testing.T) {
	broker := StartKafka(t)
	s := startStorm(startFleet(t, []string{broker.Addr}, stormConfig))
	rounds := 1
	_, _ = fmt.Sscan(os.Getenv("SLUICE_KAFKA_ROUNDS"), &rounds)
	for round := range rounds {
		s.loseNodes()
		s.endure("the broker restarts", func() {
			broker.Kill()
			Eventually(t, "the node is not ready", func() bool {
				status, _ := s.nodes[0].Do(t.Context(), http.MethodGet, "/readyz", "", nil)
				return status == http.StatusServiceUnavailable
			})
			a, err := s.nodes[0].TryPost(t.Context(), "storm", "[]", numbered("no-rows", round+1)...)
			equal(t, "the answer while Kafka is away", []any{a.Status, a.Retryable, err}, []any{http.StatusServiceUnavailable, true, nil})
			broker.Start()
		})
	}
	s.audit()
}

func TestAClusterOutlivesOneOfThreeKafkaBrokers(t *testing.T) {
	if os.Getenv("SLUICE_KAFKA_ROUNDS") == "" {
		t.Skip("set SLUICE_KAFKA=1 and SLUICE_KAFKA_ROUNDS=1 to run three brokers")
	}
	brokers := StartKafkaCluster(t, 3)
	s := startStorm(startFleet(t, []string{brokers[0].Addr, brokers[1].Addr, brokers[2].Addr}, stormConfig))
	topics, err := s.kafkaAdmin().ListTopics(t.Context(), s.name+".storm.0")
	s.must(err)
	partition := topics[s.name+".storm.0"].Partitions[0]
	equal(t, "replicas", slices.Sorted(slices.Values(partition.Replicas)), []int32{1, 2, 3})
	s.endure("a broker is lost", brokers[partition.Leader-1].Kill)
	s.loseNodes()
	s.audit()
}

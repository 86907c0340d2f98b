package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

var clustersMade atomic.Int64

// A fleet is gateways that serve the same streams: a cluster, or one node on its disk.
type fleet struct {
	*testing.T
	Account
	brokers     []string // none for a single node
	name        string
	config      string
	nodes       []*Gateway
	turns       int
	nodeTimeout time.Duration // 0 for the default
}

func startFakeKafka(t *testing.T) []string {
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.GroupMinSessionTimeout(time.Second))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(broker.Close)
	return broker.ListenAddrs()
}

// startFleet starts three nodes if there are brokers, and otherwise one.
func startFleet(t *testing.T, brokers []string, config string) *fleet {
	f := newFleet(t, brokers, config)
	for f.add(); brokers != nil && len(f.nodes) < 3; {
		f.add()
	}
	f.awaitOwners()
	return f
}

// awaitOwners waits until the nodes have taken their shards, which they do after they listen.
func (f *fleet) awaitOwners() {
	for _, g := range f.nodes {
		Eventually(f, "every shard is running", func() bool {
			var list struct{ Streams []Status }
			status, err := g.Do(f.Context(), http.MethodGet, "/v1/streams", "", &list)
			// A test that sets auth retries its own first requests.
			return err == nil && (status == http.StatusUnauthorized ||
				status == http.StatusOK && !slices.ContainsFunc(list.Streams, func(s Status) bool { return s.State == "failed" }))
		})
	}
}

func newFleet(t *testing.T, brokers []string, config string) *fleet {
	return &fleet{T: t, Account: StartEmulator(t).Account, brokers: brokers, name: fmt.Sprint("c", clustersMade.Add(1)), config: config}
}

func (f *fleet) settings() string {
	if f.brokers == nil {
		return f.config
	}
	keys := fmt.Sprintf("brokers: [%s], name: %s", strings.Join(f.brokers, ", "), f.name)
	if f.nodeTimeout != 0 {
		keys += fmt.Sprint(", node_timeout: ", f.nodeTimeout)
	}
	return f.config + "\nbuffer: {kafka: {" + keys + "}}"
}

func (f *fleet) add() *Gateway {
	f.nodes = append(f.nodes, StartGateway(f, f.Account, f.settings()))
	return f.nodes[len(f.nodes)-1]
}

// reconfigure rewrites a node's file.
func (f *fleet) reconfigure(g *Gateway) {
	f.must(os.WriteFile(g.ConfigFile, []byte(f.settings()), 0o600))
}

// freeze returns once the node has stopped. Its threads run on for a moment after the signal.
func (f *fleet) freeze(g *Gateway) {
	g.Signal(syscall.SIGSTOP)
	var status syscall.WaitStatus
	Eventually(f, "the node has stopped", func() bool {
		pid, _ := syscall.Wait4(g.PID(), &status, syscall.WUNTRACED|syscall.WNOHANG, nil)
		return pid > 0 && status.Stopped()
	})
}

// next is a load balancer.
func (f *fleet) next() *Gateway {
	f.turns++
	return f.nodes[f.turns%len(f.nodes)]
}

// each visits three nodes, which for a single node are the same.
func (f *fleet) each(visit func(*Gateway)) {
	for range 3 {
		visit(f.next())
	}
}

// ask makes a request of the next node, failing the test unless it succeeds.
func (f *fleet) ask(method, path, body string, answer any) {
	f.Helper()
	if status, err := f.next().Do(f.Context(), method, path, body, answer); err != nil || status >= http.StatusMultipleChoices {
		f.Fatalf("%s %s: %d, %v", method, path, status, err)
	}
}

// refused fails the test unless a node refuses a batch in the given way.
func (f *fleet) refused(g *Gateway, status int, code, stream, body string, headers ...string) Answer {
	f.Helper()
	a, err := g.TryPost(f.Context(), stream, body, headers...)
	if err != nil || a.Status != status || a.Code != code {
		f.Errorf("got %+v, %v; want %d %s", a, err, status, code)
	}
	return a
}

// insist sends a batch to a node until it is taken.
func (f *fleet) insist(g *Gateway, stream, body string, headers ...string) (a Answer) {
	f.Helper()
	Eventually(f, "a batch for "+stream+" is taken", func() bool {
		var err error
		if a, err = g.TryPost(f.Context(), stream, body, headers...); err == nil && a.Status != http.StatusOK && !a.Retryable {
			f.Fatalf("post to %s: %+v", stream, a)
		}
		return a.Status == http.StatusOK
	})
	return a
}

func (f *fleet) kafkaAdmin() *kadm.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(f.brokers...))
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(client.Close)
	return kadm.NewClient(client)
}

func numbered(producer string, sequence int, more ...string) []string {
	return append([]string{"Sluice-Producer", producer, "Sluice-Sequence", strconv.Itoa(sequence)}, more...)
}

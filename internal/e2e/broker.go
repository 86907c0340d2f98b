package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var brokerStarted = regexp.MustCompile(`Kafka Server started`)

// Broker is a real Apache Kafka broker, run by deploy/local-kafka.
type Broker struct {
	Addr    string // host:port
	process *Process
}

// RealKafka reports whether SLUICE_KAFKA is set, which asks for the tests that
// need Java and Maven.
func RealKafka() bool { return os.Getenv("SLUICE_KAFKA") != "" }

// StartKafka starts one broker, or skips the test unless RealKafka.
func StartKafka(t testing.TB) *Broker {
	t.Helper()
	return StartKafkaCluster(t, 1)[0]
}

// StartKafkaCluster starts brokers that form one cluster, or skips the test
// unless RealKafka.
func StartKafkaCluster(t testing.TB, size int) []*Broker {
	t.Helper()
	if !RealKafka() {
		t.Skip("set SLUICE_KAFKA=1 to run against Apache Kafka")
	}
	script, ports := filepath.Join(Root(t), "deploy", "local-kafka"), reservePorts(t, 2*size)
	brokers := make([]*Broker, size)
	for i := range brokers {
		p := &Process{t: t, Dir: t.TempDir()}
		p.command = []string{script, ports[i], p.Dir, strings.Join(ports[size:], ","), strconv.Itoa(i + 1)}
		t.Cleanup(func() {
			p.Kill()
			if output := p.Output(); t.Failed() {
				t.Logf("output of broker %d:\n%s", i+1, output[max(0, len(output)-2000):])
			}
		})
		brokers[i] = &Broker{Addr: "127.0.0.1:" + ports[i], process: p}
		brokers[i].launch()
	}
	for _, b := range brokers { // None serves until most have started.
		b.process.await(brokerStarted, 0)
	}
	return brokers
}

func (b *Broker) launch() {
	p := b.process
	cmd, exited := exec.Command(p.command[0], p.command[1:]...), make(chan struct{})
	prepare(cmd, p.Dir)
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	if err := cmd.Start(); err != nil {
		p.t.Fatal(err)
	}
	p.cmd, p.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // await reports an early end.
	}()
}

// Kill sends SIGKILL and waits.
func (b *Broker) Kill() { b.process.Kill() }

// Start starts the broker again after Kill, on the same address and data.
func (b *Broker) Start() {
	b.process.t.Helper()
	seen := len(b.process.Output())
	b.launch()
	b.process.await(brokerStarted, seen)
}

package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

var listening = regexp.MustCompile(`listening on (https?://(\S+))\n`)

// Process is a server that can be stopped and started again on the same address
// and data. Only Output may be called off the test's goroutine.
type Process struct {
	URL  string // fixed by the first start
	Addr string // host:port
	Dir  string // its --data

	t       testing.TB
	workDir string
	command []string
	cmd     *exec.Cmd
	exited  chan struct{}
	output  transcript
}

// StartProcess starts a command line that takes --listen and --data and prints
// "listening on URL". An empty workDir is a temporary folder.
func StartProcess(t testing.TB, workDir, dataDir string, command ...string) *Process {
	t.Helper()
	if workDir == "" {
		workDir = t.TempDir()
	}
	p := &Process{Addr: "127.0.0.1:" + reservePorts(t, 1)[0], Dir: dataDir, t: t, workDir: workDir, command: command}
	t.Cleanup(func() {
		p.Kill()
		if output := p.Output(); strings.Contains(output, "WARNING: DATA RACE") || strings.Contains(output, "\ngoroutine ") {
			t.Errorf("%q raced or panicked:\n%s", command[1:], output)
		} else if t.Failed() {
			t.Logf("output of %q:\n%s", command[1:], output[max(0, len(output)-8000):])
		}
	})
	p.Start()
	return p
}

// Start starts the process again after Kill or Stop, and waits until it listens.
func (p *Process) Start() {
	p.t.Helper()
	seen := len(p.Output())
	cmd := exec.Command(p.command[0], slices.Concat(p.command[1:], []string{"--listen", p.Addr, "--data", p.Dir})...)
	prepare(cmd, p.workDir)
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	if err := cmd.Start(); err != nil {
		p.t.Fatal(err)
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // Wait reads the exit code.
	}()
	if m := p.await(listening, seen); p.URL == "" {
		p.URL, p.Addr = m[1], m[2]
	}
}

// Await waits until the output matches pattern, and returns the submatches.
func (p *Process) Await(pattern string) []string {
	p.t.Helper()
	return p.await(regexp.MustCompile(pattern), 0)
}

func (p *Process) await(pattern *regexp.Regexp, from int) (match []string) {
	p.t.Helper()
	Eventually(p.t, "the output has "+pattern.String(), func() bool {
		ended := p.ended()
		if match = pattern.FindStringSubmatch(p.Output()[from:]); match == nil && ended {
			p.t.Fatalf("%q ended (%v) without printing %q", p.command[1:], p.cmd.ProcessState, pattern)
		}
		return match != nil
	})
	return match
}

func (p *Process) ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return p.cmd == nil
	}
}

// PID returns the id of the latest run.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal and does not wait.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("send %v: %v", signal, err)
	}
}

// Kill sends SIGKILL, unless the process has ended, and waits.
func (p *Process) Kill() {
	if !p.ended() {
		_ = p.cmd.Process.Kill() // It may have just ended.
		<-p.exited
	}
}

// Stop sends SIGTERM and calls Wait.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	p.Wait()
}

// Wait fails the test unless the process exits with 0.
func (p *Process) Wait() {
	p.t.Helper()
	Eventually(p.t, "the process exits", p.ended)
	if !p.cmd.ProcessState.Success() {
		p.t.Fatalf("the process ended badly: %v", p.cmd.ProcessState)
	}
}

// Restart is Kill and Start.
func (p *Process) Restart() {
	p.t.Helper()
	p.Kill()
	p.Start()
}

// Output returns what every run so far has printed, on both streams.
func (p *Process) Output() string {
	p.output.mu.Lock()
	defer p.output.mu.Unlock()
	return p.output.text.String()
}

type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(b)
}

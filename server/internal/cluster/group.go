package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// heartbeatPause is also how soon a node hears that the members have changed.
	heartbeatPause = 250 * time.Millisecond
	requestTimeout = 3 * time.Second
	// troublePatience is how long Kafka may be silent before the node is not ready.
	troublePatience = 3 * time.Second
	enterTimeout    = time.Minute

	protocolType = "sluice"
	// protocol names the way of choosing owners and of talking to them. Kafka
	// keeps out a node that shares none with the others.
	protocol = "v1"
)

// A member is a node as it describes itself to the group.
type member struct {
	Key     string `json:"key"` // its public key, which is its identity
	Address string `json:"address"`
	Leaving bool   `json:"leaving,omitempty"`
}

// A group is this node's place in a Kafka group, whose assignment to every
// member is the list of them all.
type group struct {
	client    *kgo.Client
	name      string
	timeout   time.Duration
	logger    *slog.Logger
	self      member
	changed   func([]member)
	localHost atomic.Pointer[string]

	retiring chan struct{}
	retire   func()

	mu         sync.Mutex
	id         string
	generation int32
	failure    error
	heard      time.Time // when Kafka last answered
}

func newGroup(o Options, changed func([]member)) (*group, error) {
	g := &group{name: o.Settings.Name + ".nodes", timeout: o.Settings.NodeTimeout, logger: o.Logger, changed: changed, retiring: make(chan struct{})}
	g.retire = sync.OnceFunc(func() { close(g.retiring) })
	var err error
	g.client, err = kgo.NewClient(slices.Concat(o.Client, []kgo.Opt{
		kgo.WithHooks(g), kgo.DialTimeout(requestTimeout), kgo.MetadataMinAge(heartbeatPause),
		kgo.RetryBackoffFn(func(int) time.Duration { return heartbeatPause / 2 }),
	})...)
	return g, err
}

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (g *group) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, conn net.Conn, err error) {
	if err == nil {
		host, _, _ := net.SplitHostPort(conn.LocalAddr().String())
		g.localHost.Store(&host)
	}
}

// routine reports whether an error only says to join again.
func routine(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.MemberIDRequired) ||
		errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.UnknownMemberID)
}

// enter joins for the first time.
func (g *group) enter(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, enterTimeout)
	defer cancel()
	for {
		err := g.join(ctx)
		if errors.Is(err, kerr.InvalidSessionTimeout) {
			return fmt.Errorf("%w Set buffer.kafka.node_timeout within it", err)
		}
		refusal, isRefusal := errors.AsType[*kerr.Error](err)
		if g.note(err); err == nil || !routine(err) && (isRefusal && !refusal.Retriable || !sleep(ctx, heartbeatPause)) {
			return err
		}
	}
}

func (g *group) run(ctx context.Context) {
	retiring := g.retiring
	for joined, pause := true, heartbeatPause; ; {
		select {
		case <-time.After(pause):
		case <-retiring:
			retiring, joined, g.self.Leaving = nil, false, true
		case <-ctx.Done():
			return
		}
		var err error
		if joined {
			err = g.heartbeat(ctx)
			joined = !routine(err)
		} else {
			err = g.join(ctx)
			joined = err == nil
		}
		if pause = heartbeatPause; routine(err) {
			pause = 0
		}
		if ctx.Err() == nil {
			g.note(err)
		}
	}
}

// note records how a request ended. While Kafka is away the node keeps its
// shards, which can store nothing anyway, but not once it has been thrown out.
func (g *group) note(err error) {
	g.mu.Lock()
	expelled := errors.Is(err, kerr.UnknownMemberID)
	if expelled {
		g.id = ""
	}
	began := err != nil && !routine(err) && g.failure == nil
	if g.failure = err; err == nil || routine(err) {
		g.failure, g.heard = nil, time.Now()
	}
	g.mu.Unlock()
	if began {
		g.logger.Warn("Kafka's group coordinator cannot be reached", "error", err)
	}
	if expelled {
		g.logger.Warn("the cluster has gone on without this node, which joins it again")
		g.changed(nil)
	}
}

func (g *group) trouble() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.failure != nil && time.Since(g.heard) > troublePatience {
		return fmt.Errorf("reach Kafka: %w", g.failure)
	}
	return nil
}

func (g *group) current() (id string, generation int32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.id, g.generation
}

func (g *group) heartbeat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request := kmsg.NewPtrHeartbeatRequest()
	request.Group = g.name
	request.MemberID, request.Generation = g.current()
	response, err := request.RequestWith(ctx, g.client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.ErrorCode)
}

// confirm checks that the list of members that this node has is the latest.
func (g *group) confirm(ctx context.Context) error {
	for deadline := time.Now().Add(requestTimeout); ; {
		err := g.heartbeat(ctx)
		if err == nil || errors.Is(err, kerr.RebalanceInProgress) {
			return nil
		}
		// A newer list is on its way, and ends ctx if it takes the shard away.
		if !routine(err) || time.Now().After(deadline) || !sleep(ctx, retryPause) {
			return fmt.Errorf("reach Kafka's group coordinator: %w", err)
		}
	}
}

func (g *group) join(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*g.timeout+requestTimeout)
	defer cancel()
	self, err := json.Marshal(g.self)
	if err != nil {
		return err
	}
	request := kmsg.NewPtrJoinGroupRequest()
	request.Group, request.ProtocolType = g.name, protocolType
	request.SessionTimeoutMillis, request.RebalanceTimeoutMillis = int32(g.timeout.Milliseconds()), int32(g.timeout.Milliseconds())
	request.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: protocol, Metadata: self}}
	request.MemberID, _ = g.current()
	joined, err := request.RequestWith(ctx, g.client)
	if err != nil {
		return err
	}
	g.mu.Lock()
	g.id = cmp.Or(joined.MemberID, g.id)
	g.mu.Unlock()
	if err := kerr.ErrorForCode(joined.ErrorCode); err != nil {
		return err
	}
	members, err := g.sync(ctx, joined)
	if err != nil {
		return err
	}
	// In this order, so that confirm never vouches for an older list.
	g.changed(members)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.generation = joined.Generation
	return nil
}

// sync gets the list of members from the leader, who alone was told of them.
func (g *group) sync(ctx context.Context, joined *kmsg.JoinGroupResponse) (members []member, err error) {
	var all []json.RawMessage
	for _, m := range joined.Members {
		all = append(all, m.ProtocolMetadata)
	}
	list, err := json.Marshal(all)
	if err != nil {
		return nil, err
	}
	request := kmsg.NewPtrSyncGroupRequest()
	request.Group, request.MemberID, request.Generation = g.name, joined.MemberID, joined.Generation
	request.ProtocolType, request.Protocol = new(protocolType), new(protocol)
	for _, m := range joined.Members {
		request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: list})
	}
	response, err := request.RequestWith(ctx, g.client)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err == nil {
		err = json.Unmarshal(response.MemberAssignment, &members)
	}
	return members, err
}

// leave is a courtesy: without it the others wait out the time-out.
func (g *group) leave() {
	defer g.client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	request := kmsg.NewPtrLeaveGroupRequest()
	if request.MemberID, _ = g.current(); request.MemberID != "" {
		request.Group, request.Members = g.name, []kmsg.LeaveGroupRequestMember{{MemberID: request.MemberID}}
		_, _ = request.RequestWith(ctx, g.client)
	}
}

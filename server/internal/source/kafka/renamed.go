package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/server/internal/source"
)

// A partition's token is in its stream's log, and the group records which stream that is. If the stream and the
// group are both renamed, only the former stream's log still shows what the table already has.

// afterFormerStreams returns the offset to go on from in place of next. If a stream that no longer gets the topic
// has read further into the same table, that is a Problem, unless start.group names the group that fed it.
func (p *partition) afterFormerStreams(ctx context.Context, next int64) (int64, error) {
	formers, err := p.member.formerStreams(ctx, p.topic)
	if err != nil {
		return 0, err
	}
	var stream string
	var furthest intake.ProducerStatus
	for _, former := range formers {
		status, readErr := p.member.host.Gateway.Producer(ctx, former.Name, p.topic.producer(p.id.index))
		refusal, _ := errors.AsType[*intake.Error](readErr)
		at := parsePosition(status.OffsetToken)
		if readErr == nil && at.next <= next || refusal != nil && refusal.Class == intake.NotFound {
			continue
		}
		switch shares, err := p.sharesTable(ctx, former); {
		case err != nil:
			return 0, err
		case shares && readErr != nil:
			return 0, readErr
		case shares:
			stream, furthest, next = former.Name, status, at.next
		}
	}
	if stream == "" {
		return next, nil
	}
	if own := p.member.lastView().offsets[p.id]; own.Stream == stream {
		return 0, p.member.streamChanged(p.id, own.metadata) // The source has kept its group, and needs another.
	}
	switch fed, err := p.streamOfStartGroup(ctx); {
	case err != nil:
		return 0, err
	case fed != stream:
		return 0, source.Problemf(fmt.Sprintf("to go on from there, set start: {group: GROUP} with the group that fed %s, by default sluice-source- and the source's former name; "+
			"to load the records again, run `sluice stream remove %s`", stream, stream),
			"stream %s has read %s up to offset %d, and stream %s would put the same records in the same table", stream, p.id, next, p.topic.stream)
	case furthest.CommittedSequence < furthest.LastSequence && !furthest.RowsLost:
		return 0, source.Problemf("none is needed while that stream delivers", "the partition's earlier records are still pending in stream %s", stream)
	}
	return next, nil
}

// passFormerStreams is afterFormerStreams for a partition that has a position, as after a renaming is undone.
func (p *partition) passFormerStreams(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	at := p.position()
	next, err := p.afterFormerStreams(ctx, at.next)
	if err != nil || next == at.next {
		return err
	}
	return p.Move(ctx, at.movedTo(next, unknown).token())
}

// streamOfStartGroup returns the stream that start.group has read the partition into, or "" if there is none.
func (p *partition) streamOfStartGroup(ctx context.Context) (string, error) {
	if p.member.settings.Start.Group == "" {
		return "", nil
	}
	offsets, err := p.member.startGroupOffsets(ctx)
	offset, _ := offsets.Lookup(p.id.topic, p.id.index)
	var meta metadata
	_ = json.Unmarshal([]byte(offset.Metadata), &meta) // Another program's group has none.
	return meta.Stream, err
}

// formerStreams returns the streams that may share a table with a topic's stream, and that no source reads the topic into.
func (m *member) formerStreams(ctx context.Context, t topic) ([]source.Neighbor, error) {
	streams, err := m.streamStatuses(ctx)
	if err != nil {
		return nil, err
	}
	cfg := m.host.Config()
	neighbors, err := source.Neighbors(cfg, t.stream, streams)
	sources := slices.Collect(maps.Values(cfg.KafkaSources))
	return slices.DeleteFunc(neighbors, func(n source.Neighbor) bool {
		return slices.ContainsFunc(sources, func(k config.KafkaSource) bool { return k.Reads(t.name) && k.StreamOf(t.name) == n.Name })
	}), err
}

// sharesTable reports whether a former stream's records are in a table that this partition's would go to. For a
// partition that is new, any stream with routes may have those that table_from will give. One that has a position
// goes by the tables that its stream can really write to, since it could otherwise skip records that they lack.
func (p *partition) sharesTable(ctx context.Context, former source.Neighbor) (bool, error) {
	if p.State().Token == "" && former.Table == "" {
		return true, nil
	}
	return former.SharesTable(ctx, p.member.host.Warehouse)
}

// streamStatuses lists the gateway's streams once for all of a member's partitions.
func (m *member) streamStatuses(ctx context.Context) ([]intake.StreamStatus, error) {
	cache := &m.cutOver
	if err := cache.lock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer cache.lock.Release(1)
	if cache.streams != nil {
		return cache.streams, nil
	}
	streams, err := source.StreamStatuses(ctx, m.host.Gateway, m.host.Config())
	if err == nil {
		cache.streams = streams
	}
	return streams, err
}

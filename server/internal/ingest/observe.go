package ingest

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// maxTraced bounds the traced batches that a shard remembers for their appends.
// In a longer backlog the later ones get no link.
const maxTraced = 1024

// Observer takes the measurements that no status can hold. Any field may be nil,
// and the functions must not block.
type Observer struct {
	// Acknowledged and Committed are told how long after its arrival a batch was.
	Acknowledged, Committed func(time.Duration)
	// Tracer records the batches that come with a trace.
	Tracer trace.Tracer
}

// A batchTrace is a batch's span. Its methods accept nil, and then cost nothing.
type batchTrace struct {
	ctx    context.Context
	tracer trace.Tracer
	span   trace.Span
}

func (s *shard) startTrace(b *Batch) *batchTrace {
	tracer := s.stream.gateway.observer.Tracer
	if tracer == nil || b.TraceParent == "" {
		return nil
	}
	ctx := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": b.TraceParent, "tracestate": b.TraceState})
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return nil
	}
	ctx, span := tracer.Start(ctx, "sluice.batch", trace.WithSpanKind(trace.SpanKindServer))
	if !span.IsRecording() {
		return nil
	}
	span.SetAttributes(attribute.String("sluice.stream", s.stream.name), attribute.Int("sluice.shard", s.index),
		attribute.String("sluice.producer", b.Producer), attribute.Int64("sluice.sequence", int64(b.Sequence)), attribute.Int("sluice.bytes", len(b.Data)))
	return &batchTrace{ctx, tracer, span}
}

// step starts a span within the batch's, and returns what ends it.
func (t *batchTrace) step(name string) func() {
	if t == nil {
		return func() {}
	}
	_, span := t.tracer.Start(t.ctx, name)
	return func() { span.End() }
}

// observe reports a batch's answer.
func (sub *submission) observe(r Result, err error) {
	if acknowledged := sub.shard.stream.gateway.observer.Acknowledged; acknowledged != nil && err == nil {
		acknowledged(time.Since(sub.started))
	}
	if sub.trace == nil {
		return
	}
	span := sub.trace.span
	if refusal, ok := errors.AsType[*Error](err); ok {
		span.SetStatus(codes.Error, refusal.Code) // Not the message, which may name a field.
	} else if err != nil {
		span.SetStatus(codes.Error, "interrupted")
	}
	span.SetAttributes(attribute.Int("sluice.accepted", int(r.Accepted)), attribute.Int("sluice.rejected", int(r.Rejected)), attribute.Bool("sluice.duplicate", r.Duplicate))
	span.End()
}

// tracedRows are the rows of a traced batch, on their way to Snowflake.
type tracedRows struct {
	lane        int
	first, last position
	span        trace.SpanContext
}

// noteTraced remembers where a traced batch's rows are. The caller holds mu.
func (s *shard) noteTraced(t *batchTrace, h *batchHead) {
	if t != nil && h.rows > 0 && len(s.traced) < maxTraced {
		s.traced = append(s.traced, tracedRows{h.lane, h.first, h.last(), t.span.SpanContext()})
	}
}

// traceAppend makes a span for an append that carries traced rows, linked to
// their batches. It is no child of theirs, since it serves many, and later.
func (l *lane) traceAppend(first, last position) func(error) {
	s := l.shard
	var links []trace.Link
	s.mu.Lock()
	for _, t := range s.traced {
		if t.lane == l.index && t.first <= last && t.last >= first {
			links = append(links, trace.Link{SpanContext: t.span})
		}
	}
	s.mu.Unlock()
	if links == nil {
		return func(error) {}
	}
	_, span := s.stream.gateway.observer.Tracer.Start(context.Background(), "snowpipe.append", trace.WithSpanKind(trace.SpanKindClient), trace.WithLinks(links...),
		trace.WithAttributes(attribute.String("sluice.stream", s.stream.name), attribute.String("sluice.channel", l.name), attribute.Int64("sluice.rows", int64(last-first+1))))
	return func(err error) {
		if err != nil {
			span.SetStatus(codes.Error, err.Error())
		}
		span.End()
	}
}

// forgetTraced drops the traced batches that are committed. The caller holds mu.
func (s *shard) forgetTraced() {
	s.traced = slices.DeleteFunc(s.traced, func(t tracedRows) bool { return t.last <= s.state.track(t.lane).done() })
}

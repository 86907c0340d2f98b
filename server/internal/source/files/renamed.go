package files

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/server/internal/source"
)

// A renamed stream takes over the positions of files from the log of its former name, so that it reads no file again
// and needs no marks. Marks are made from the stream's name, so it also remembers that name for later searches.
// This file has what a file source and Sent share of that.

const (
	// concurrentCopies is how many positions are stored at once, so that they share the log's syncs.
	concurrentCopies = 32
	// formerCommitWait is how long one attempt waits for the pending rows of a former stream.
	formerCommitWait = 3 * time.Second
)

// A lineage has the names that a stream is known to have had. With each is the microsecond of the last batch that has
// been taken over from that log, or 0. It is part of stored tokens.
type lineage map[string]int64

// with returns a copy that also has some names.
func (l lineage) with(names ...string) lineage {
	next := lineage{}
	for _, name := range names {
		next[name] = 0
	}
	maps.Copy(next, l)
	return next
}

func (l lineage) names() []string { return slices.Sorted(maps.Keys(l)) }

// A former is a stream whose files are now another's, with those of its producers that may hold their positions.
type former struct {
	name      string
	producers []intake.ListedProducer
}

// formers returns the streams that share a table with this one, and that isFormer accepts and gives their producers.
func (t streamTables) formers(ctx context.Context, isFormer func(source.Neighbor, *former) (bool, error)) (formers []former, err error) {
	statuses, err := source.StreamStatuses(ctx, t.gateway, t.config)
	if err != nil {
		return nil, source.Problemf("it goes on by itself once that answers, or another takes its place", "%v", err)
	}
	neighbors, err := source.Neighbors(t.config, t.name, statuses)
	if err != nil {
		return nil, err
	}
	for _, n := range neighbors {
		f := former{name: n.Name}
		accepted, readErr := isFormer(n, &f)
		if readErr == nil && !accepted {
			continue
		}
		switch shares, err := n.SharesTable(ctx, t.warehouse); {
		case err != nil:
			return nil, unansweredError{source.Problemf("it goes on by itself once Snowflake answers", "it cannot %v", err)}
		case shares && errors.As(readErr, new(*source.Problem)):
			return nil, readErr
		case shares && readErr != nil:
			return nil, source.Problemf("`sluice status "+n.Name+"` says why", "stream %s may have loaded the same files, and its log cannot be read: %v", n.Name, readErr)
		case shares:
			formers = append(formers, f)
		}
	}
	return formers, ctx.Err()
}

// listProducers returns those of a stream's producers that have stored a batch, and whose names begin with prefix.
func listProducers(ctx context.Context, gateway intake.Gateway, stream, prefix string) (producers []intake.ListedProducer, err error) {
	query := intake.ProducerQuery{Prefix: prefix, Limit: intake.MaxListedProducers}
	for more := true; more; more = query.After != "" {
		page, err := gateway.Producers(ctx, stream, query)
		if refusal, ok := errors.AsType[*intake.Error](err); ok && refusal.Class == intake.NotFound {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		producers = append(producers, slices.DeleteFunc(page.Producers, func(p intake.ListedProducer) bool { return p.LastSequence == 0 })...)
		query.After = page.Next
	}
	return producers, nil
}

// lastBatch returns the microsecond of a listed producer's last batch. The first release did not record that, and its
// batches count as older than all others.
func lastBatch(p intake.ListedProducer) int64 {
	if p.Batches == 0 {
		return 1
	}
	return p.LastSeen.UnixMicro()
}

// takeOver gives the stream each position that a former stream has stored later than it, and returns the lineage that
// says so. It passes over the tokens that isPosition does not accept. After an error it may be called again.
func (t streamTables) takeOver(ctx context.Context, was lineage, formers []former, isPosition func(token string) bool) (lineage, error) {
	type origin struct {
		stream string
		at     int64
	}
	is, latest := was.with(), map[string]origin{}
	for _, f := range formers {
		for _, p := range f.producers {
			at := lastBatch(p)
			is[f.name] = max(is[f.name], at)
			if at > was[f.name] && at > latest[p.Name].at {
				latest[p.Name] = origin{stream: f.name, at: at}
			}
		}
		if is[f.name] > was[f.name] {
			if err := t.awaitFormer(ctx, f.name); err != nil {
				return nil, err
			}
		}
	}
	if len(latest) == 0 {
		return is, nil
	}
	listed, err := listProducers(ctx, t.gateway, t.name, "")
	if err != nil {
		return nil, err
	}
	own := map[string]uint64{} // the last sequence of each producer
	for _, p := range listed {
		own[p.Name] = p.LastSequence
		if lastBatch(p) >= latest[p.Name].at {
			delete(latest, p.Name)
		}
	}
	copies, ctx := errgroup.WithContext(ctx)
	copies.SetLimit(concurrentCopies)
	for producer, from := range latest {
		copies.Go(func() error {
			status, err := t.gateway.Producer(ctx, from.stream, producer)
			if err == nil && isPosition(status.OffsetToken) {
				err = storeToken(ctx, t.gateway, t.name, producer, own[producer], status.OffsetToken)
			}
			if err != nil {
				return source.Problemf("it tries again by itself; to load the files anew instead, run `sluice stream remove "+from.stream+"`",
					"the positions of files cannot be taken over from stream %s: %v", from.stream, err)
			}
			return nil
		})
	}
	if err := copies.Wait(); err != nil {
		return nil, err
	}
	t.logger.Info("files that were loaded into the same table under another name of the stream count as loaded", "names", is.names())
	return is, nil
}

// awaitFormer waits until Snowflake has a former stream's rows. A position that is taken over counts as committed, and
// the rest of its file must not overtake them.
func (t streamTables) awaitFormer(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, formerCommitWait)
	defer cancel()
	t.name = name
	if t.awaitCommits(ctx, commitPause) != nil {
		return source.Problemf("it goes on by itself once they are committed; `sluice status "+name+"` says why they are not",
			"stream %s has loaded files into the same table, and still has pending rows", name)
	}
	return nil
}

// storeToken gives a producer a token and keeps it for good, unless it has stored a batch after that sequence.
func storeToken(ctx context.Context, gateway intake.Gateway, stream, producer string, after uint64, token string) error {
	session, opened, err := gateway.Open(ctx, intake.OpenRequest{Stream: stream, Producer: producer, Permanent: true})
	if err != nil {
		return err
	}
	defer session.Close(context.WithoutCancel(ctx), false) // Only a release can fail.
	if opened.Status.LastSequence != after {
		return intake.Errorf(intake.Conflict, "sequence_gap", "producer %s has stored a batch meanwhile", producer)
	}
	_, err = session.Send(ctx, intake.Batch{Sequence: after + 1, OffsetToken: token, Format: source.TokenOnly(token).Format}).Wait(ctx)
	return err
}

package files

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/row/schema"
	"github.com/sluice/sluice/internal/snowflake/warehouse"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/internal/tool/filesend"
	"github.com/sluice/sluice/server/internal/source"
)

// sentProducer holds a stream's sentRecord. Its name must never change.
const sentProducer = "sluice:sent-files"

const (
	// commitPause separates the looks at whether a stream's rows are committed.
	commitPause = 100 * time.Millisecond
	// lagsTimeout is how long a file waits for Snowflake to say how the channels stand.
	lagsTimeout = 10 * time.Second
)

// Sent answers what `sluice send` asks about a stream's tables.
//
// A log cannot tell that it was restored, but its channels can. If they do, or the log is new, Sent asks the tables which
// files have rows that are newer than their producers' last batches. Only those files cost a search of their own.
type Sent struct {
	options   source.Options
	warehouse Warehouse
	config    func() *config.Config
	lags      LagsFunc
	started   time.Time
	streams   sync.Map // a *sentStream by name
}

// A LagsFunc reports, without a warehouse, whether a stream's log may have lost what it delivered after a time.
type LagsFunc func(ctx context.Context, stream string, since time.Time) (bool, error)

// A sentRecord is the offset token of sentProducer. Its JSON form may grow but not change. Times are in microseconds
// since 1970.
type sentRecord struct {
	// Since says that the log knows every batch of a file that was taken before it.
	Since int64 `json:"since"`
	// Until, if set, says that it may have forgotten any from Since up to then. Since then moves no more.
	Until int64 `json:"until,omitempty"`
	// Asked is when the tables were last asked. It is 0 in a new log.
	Asked int64 `json:"asked,omitempty"`
	// Partly says that a table could not be searched then. The next start asks again, by when a grant may have been mended.
	Partly bool `json:"partly,omitempty"`
	// Names has the stream's earlier names.
	Names lineage `json:"names,omitempty"`
	// Awaited has those of them whose positions are being taken over.
	Awaited []string `json:"awaited,omitempty"`
	// FormerUntil says when each of them was last taken over. If it is in the configuration again, the rows that it
	// marked before then are still this stream's, and later ones are its own.
	FormerUntil lineage `json:"former_until,omitempty"`
	tableHistory
}

func (r sentRecord) isAnswered() bool { return r.Asked > 0 && !r.Partly }

// A sentStream is what this process knows of one stream.
type sentStream struct {
	// searching lets one search run at a time. checking guards the rest, and is held while that is found out.
	searching, checking *semaphore.Weighted
	// forgotten has the digests of the files that may have forgotten rows, as of the record with that until, in the log
	// with that id. It is nil until the tables have been asked, and is replaced but never changed.
	forgotten map[string]bool
	until     int64
	logID     string
	// tookOverUnder is the configuration under which the positions of former streams were last taken over.
	tookOverUnder *config.Config
}

// NewSent must be called before the gateway takes any batch.
func NewSent(o source.Options, db Warehouse, config func() *config.Config, lags LagsFunc) *Sent {
	return &Sent{options: o, warehouse: db, config: config, lags: lags, started: time.Now()}
}

func (s *Sent) tables(stream string) (streamTables, error) {
	name, err := intake.FoldStreamName(stream)
	t := streamTables{name: name, config: s.config(), gateway: s.options.Gateway, warehouse: s.warehouse, logger: s.options.Logger.With("stream", name)}
	if _, _, served := t.config.Stream(name); err == nil && !served {
		err = intake.ErrUnknownStream(name)
	}
	return t, err
}

// TableCreated returns the Created of a stream's intake.TableIdentity.
func (s *Sent) TableCreated(ctx context.Context, stream string) (time.Time, error) {
	t, err := s.tables(stream)
	if err != nil {
		return time.Time{}, err
	}
	if t.isRouted() {
		record, _, err := s.read(ctx, t.name)
		if err == nil && len(record.Tables) == 0 { // Positions that are taken over go by their former stream's history.
			_, err = s.adoptFormers(ctx, t)
		}
		if err == nil {
			record, err = s.noteTables(ctx, t, nil)
		}
		return time.UnixMicro(record.Round).UTC(), err
	}
	name, err := t.config.TableOf(t.name, t.settings())
	if err != nil {
		return time.Time{}, err
	}
	created, err := t.warehouse.Created(ctx, name)
	if errors.Is(err, warehouse.ErrNotFound) { // Its schema is missing too.
		return time.Time{}, nil
	}
	return created, err
}

// noteTables stores what a look at the tables of a stream with routes shows.
func (s *Sent) noteTables(ctx context.Context, t streamTables, more []schema.Name) (sentRecord, error) {
	return s.update(ctx, t.name, func(record *sentRecord) (err error) {
		record.tableHistory, _, err = t.look(ctx, record.tableHistory, more)
		return err
	})
}

// Search passes the ids that a search finds to yield.
func (s *Sent) Search(ctx context.Context, stream string, search intake.RowSearch, yield func(intake.FoundID)) (intake.RowSearchResult, error) {
	t, err := s.tables(stream)
	if err == nil {
		_, err = t.gateway.Stream(ctx, t.name) // Only a stream that exists is kept track of.
	}
	if err != nil {
		return intake.RowSearchResult{}, err
	}
	stored, _ := s.streams.LoadOrStore(t.name, &sentStream{searching: semaphore.NewWeighted(1), checking: semaphore.NewWeighted(1)})
	state := stored.(*sentStream)
	record, forgotten, err := s.prepare(ctx, t, state)
	t.formerNames = record.Names.names()
	result := intake.RowSearchResult{ForgottenUntil: record.Until, Routed: t.isRouted(), FormerNames: t.formerNames}
	// Any sender may ask, so only a stream that can need a refill has its whole tables read.
	refill := search.All && (t.isRouted() || record.Round > 0)
	wanted := tableSearch{since: time.UnixMicro(0), files: search.Files, refill: refill}
	if !refill {
		wanted.since = time.UnixMicro(record.Since)
		wanted.files = slices.DeleteFunc(slices.Clone(search.Files), func(file string) bool { return !forgotten[file] })
	}
	if err == nil && len(wanted.files) > 0 {
		err = s.findIDs(ctx, t, state, wanted, yield)
	}
	return result, refusalOf(err)
}

func (s *Sent) findIDs(ctx context.Context, t streamTables, state *sentStream, wanted tableSearch, yield func(intake.FoundID)) error {
	if err := state.searching.Acquire(ctx, 1); err != nil {
		return err
	}
	defer state.searching.Release(1)
	if wanted.refill { // Rows that are on their way must be found in their tables.
		waitCtx, cancel := context.WithTimeout(ctx, table.SQLTimeout)
		defer cancel()
		if err := t.awaitCommits(waitCtx, commitPause); err != nil {
			return intake.Errorf(intake.Unavailable, "rows_pending", "stream %s has rows that are not in their tables yet; `sluice status` says why", t.name)
		}
	}
	_, err := t.search(ctx, wanted, func(ctx context.Context, search warehouse.MarkSearch, copies string) error {
		return t.warehouse.MarkedIDs(ctx, search, func(id string) { yield(intake.FoundID{ID: id, Copies: copies}) })
	})
	return err
}

// refusalOf makes an answer of a search's Problem, and returns any other error as it is.
func refusalOf(err error) error {
	if errors.As(err, new(unansweredError)) {
		return intake.Errorf(intake.Unavailable, "snowflake_unavailable", "the gateway must learn which rows the tables have already, and %v", err)
	}
	if problem, ok := errors.AsType[*source.Problem](err); ok {
		return intake.Errorf(intake.Conflict, "not_searchable", "%s; %s", problem.Cause, problem.Remedy)
	}
	return err
}

// prepare is check, and once a configuration it also takes over the positions of former streams.
func (s *Sent) prepare(ctx context.Context, t streamTables, state *sentStream) (record sentRecord, forgotten map[string]bool, err error) {
	if err := state.checking.Acquire(ctx, 1); err != nil {
		return record, nil, err
	}
	defer state.checking.Release(1)
	var formers []former
	if state.tookOverUnder != t.config {
		if formers, err = s.adoptFormers(ctx, t); err != nil {
			return record, nil, errFormerStream(err)
		}
	}
	// This comes first, since a position that has just been copied no longer shows that it is behind the tables.
	if record, forgotten, err = s.check(ctx, t, state, formers); err != nil {
		return record, nil, err
	}
	if err := s.takeOver(ctx, t, record, formers); err != nil {
		return record, nil, errFormerStream(err)
	}
	state.tookOverUnder = t.config
	return record, forgotten, nil
}

// check returns the stream's record, and the files that may have forgotten rows. It finds those out once a process.
//
// If Snowflake is away and nothing shows a restore, it returns none, and tries again at the next call. Refusing would
// make every restart and every new stream depend on Snowflake.
func (s *Sent) check(ctx context.Context, t streamTables, state *sentStream, formers []former) (sentRecord, map[string]bool, error) {
	record, status, err := s.read(ctx, t.name)
	isCurrent := state.forgotten != nil && state.until == record.Until && state.logID == status.LogID && len(formers) == 0
	// A cluster's logs are in Kafka, and are not restored from backups.
	isSound := s.options.Own != nil && record.isAnswered() && record.Until == 0
	if err != nil || isCurrent || isSound {
		return record, state.forgotten, err
	}
	isSuspect, lagsErr := s.isSuspect(ctx, t.name, record)
	_, namedByRows, _ := t.known(ctx) // Such a table may have a channel that the log never heard of.
	forgotten := map[string]bool{}
	switch {
	case errors.Is(lagsErr, context.DeadlineExceeded):
		err = unansweredError{source.Problemf("", "%v", lagsErr)} // A query would only make the file wait longer.
	case isSuspect || lagsErr != nil || !record.isAnswered() || namedByRows || len(formers) > 0:
		record, forgotten, err = s.askTables(ctx, t, record, formers)
	}
	if !isSuspect && errors.As(err, new(unansweredError)) {
		t.logger.Warn("files are taken unchecked until Snowflake answers; if the data folder is new or restored, rows that it has forgotten may be stored twice", "cause", err)
		return record, nil, ctx.Err()
	}
	if err == nil {
		state.forgotten, state.until, state.logID = forgotten, record.Until, status.LogID
	}
	return record, forgotten, err
}

// isSuspect reports whether the log is known to have been restored, or its channels suggest so. An error means neither.
func (s *Sent) isSuspect(ctx context.Context, stream string, record sentRecord) (bool, error) {
	if record.Until > 0 || s.options.Own != nil {
		return record.Until > 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lagsTimeout)
	defer cancel()
	return s.lags(ctx, stream, time.UnixMicro(record.Asked))
}

// askTables returns the files that may have forgotten rows, and stores what that shows in the record.
func (s *Sent) askTables(ctx context.Context, t streamTables, record sentRecord, formers []former) (sentRecord, map[string]bool, error) {
	asked, isComplete := time.Now(), true
	t.formerNames = record.Names.names()
	t.onLeftOut = func() { isComplete = false }
	spans, searched, err := s.findFiles(ctx, t, record)
	if err != nil {
		return record, nil, err
	}
	// The producers are read after the tables, so that they cover every batch that this log has delivered.
	var producers []intake.ListedProducer
	if len(spans) > 0 {
		if producers, err = listProducers(ctx, t.gateway, t.name, ""); err != nil {
			return record, nil, err
		}
	}
	for _, f := range formers {
		producers = append(producers, f.producers...)
	}
	lastBatches := lastBatchesOf(producers, t.allNames())
	forgotten, isBehind := map[string]bool{}, false
	for file, span := range spans {
		isBehind = isBehind || span.last >= record.Until && span.last > lastBatches[file]
		if span.first < record.Until || span.last > lastBatches[file] {
			forgotten[file] = true
		}
	}
	if isBehind {
		t.logger.Warn("the tables have rows of files that the log does not know, as after a restore; `sluice send` will pass over them", "files", len(forgotten))
	}
	record, err = s.update(ctx, t.name, func(record *sentRecord) error {
		record.Asked, record.Partly = asked.UnixMicro(), !isComplete
		if isBehind {
			record.Until = time.Now().UnixMicro()
		} else if record.Until == 0 && isComplete && len(searched) > 0 {
			record.Since = s.started.UnixMicro()
		}
		return nil
	})
	if err == nil && isBehind && t.isRouted() { // The log may not know all the tables that rows have named.
		_, err = s.noteTables(ctx, t, searched)
	}
	return record, forgotten, err
}

// A span has the microseconds of a file's first and last batches.
type span struct{ first, last int64 }

// before returns what is known of a span's batches before a microsecond that follows its first. It ends at a real batch,
// since any later time could be newer than the file's position, which would look like a restore.
func (s span) before(until int64) span {
	if s.last >= until {
		s.last = s.first
	}
	return s
}

// findFiles returns the files that have marks in the tables, and the tables that it has searched.
func (s *Sent) findFiles(ctx context.Context, t streamTables, record sentRecord) (spans map[string]span, searched []schema.Name, err error) {
	others, err := otherLogs(ctx, t, record)
	if err != nil {
		return nil, nil, err
	}
	if spans, searched, err = findSpans(ctx, t, record.Since, others); err != nil {
		return nil, nil, err
	}
	for _, name := range record.FormerUntil.names() {
		until := record.FormerUntil[name]
		if len(others[name]) == 0 || until <= record.Since {
			continue
		}
		rest := maps.Clone(others)
		delete(rest, name)
		more, _, err := findSpans(ctx, t, record.Since, rest)
		if err != nil {
			return nil, nil, err
		}
		for file, found := range more {
			if _, known := spans[file]; !known && found.first < until {
				spans[file] = found.before(until)
			}
		}
	}
	return spans, searched, nil
}

// findSpans searches the tables for marks since a microsecond, apart from those of some logs.
func findSpans(ctx context.Context, t streamTables, since int64, notLogs map[string][]string) (spans map[string]span, searched []schema.Name, err error) {
	spans = map[string]span{}
	searched, err = t.search(ctx, tableSearch{since: time.UnixMicro(since)}, func(ctx context.Context, search warehouse.MarkSearch, _ string) error {
		search.NotLogs = slices.Concat(slices.Collect(maps.Values(notLogs))...)
		return t.warehouse.MarkedFiles(ctx, search, func(file string, first, last int64) {
			spans[file] = span{first: min(cmp.Or(spans[file].first, first), first), last: max(spans[file].last, last)}
		})
	})
	return spans, searched, err
}

// otherLogs returns, by stream, the log ids of the others that may share a table with this one, apart from its former
// names. This stream's log does not know their marks, but that is no sign of a restore.
func otherLogs(ctx context.Context, t streamTables, record sentRecord) (map[string][]string, error) {
	neighbors, err := source.Neighbors(t.config, t.name, t.gateway.Streams(ctx))
	ids := map[string][]string{}
	for _, n := range neighbors {
		if record.isFormer(t.config, n.Name) {
			continue
		}
		for _, c := range n.Channels {
			if c.LogID != "" && !slices.Contains(ids[n.Name], c.LogID) {
				ids[n.Name] = append(ids[n.Name], c.LogID)
			}
		}
	}
	return ids, err
}

// lastBatchesOf returns when each file last had a batch stored, by its digests under some names of its stream.
func lastBatchesOf(producers []intake.ListedProducer, streams []string) map[string]int64 {
	times := map[string]int64{}
	for _, p := range producers {
		for _, stream := range streams {
			file := filesend.FileDigest(stream, p.Name)
			times[file] = max(times[file], lastBatch(p)) // Two files may share a digest.
		}
	}
	return times
}

func (s *Sent) read(ctx context.Context, stream string) (record sentRecord, status intake.ProducerStatus, err error) {
	status, err = s.options.Gateway.Producer(ctx, stream, sentProducer)
	if err == nil && status.OffsetToken != "" && json.Unmarshal([]byte(status.OffsetToken), &record) != nil {
		err = source.Problemf("reset it with `sluice stream reset-producer`", "the offset token of producer %s was not written by the gateway", sentProducer)
	}
	return record, status, err
}

// update stores a change to a stream's record. If another caller has changed that meanwhile, it begins again.
func (s *Sent) update(ctx context.Context, stream string, change func(*sentRecord) error) (sentRecord, error) {
	for {
		record, status, err := s.read(ctx, stream)
		was, _ := json.Marshal(record) // Numbers and strings cannot fail.
		if err == nil {
			err = change(&record)
		}
		is, _ := json.Marshal(record)
		if err != nil || slices.Equal(was, is) {
			return record, err
		}
		err = storeToken(ctx, s.options.Gateway, stream, sentProducer, status.LastSequence, string(is))
		if refusal, _ := errors.AsType[*intake.Error](err); refusal == nil || refusal.Class != intake.Conflict {
			return record, err
		}
	}
}

package ingest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/config"
	emulated "github.com/sluice/sluice/internal/emulator/store"
	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/schema"
	"github.com/sluice/sluice/internal/shardlog/vfs"
	"github.com/sluice/sluice/internal/snowflake/warehouse"
	"github.com/sluice/sluice/internal/wait"
	"github.com/sluice/sluice/server/internal/source"
	"github.com/sluice/sluice/server/internal/source/files"
)

// The simulation of files runs a file source on a bucket in memory. Files come under any name, grow, are replaced
// and go away for a while. Meanwhile the gateway crashes, its data folder is restored or lost, its table is dropped,
// and the source and its stream are renamed.
// No row may ever be there twice, and each row that the files hold in the end must be in the table or a dead letter.
// The same steps are run with `sluice send` in the source's place.

const (
	defaultFileSeeds = 20
	// simBatchBytes cuts a file of a few rows into several batches.
	simBatchBytes = 160
)

// A fileMode is how the simulation of files is run.
type fileMode struct {
	bySend      bool
	ignoreMarks bool // a fault that it must catch
}

func TestSimulationOfFiles(t *testing.T) {
	runFileSeeds(t, fileMode{}, "table dropped", "source renamed")
}

func TestSimulationOfSend(t *testing.T) { runFileSeeds(t, fileMode{bySend: true}) }

// In this seed a former stream is declared again after a restore, to finish its rows, and is still declared at the next
// search. What it had sent and forgotten must not be sent again.
func TestSimulationOfSendWithAFormerStreamDeclaredAgain(t *testing.T) {
	happened := map[string]int{}
	for _, fault := range simulateFiles(t, 400733, happened, fileMode{bySend: true}) {
		t.Error(fault)
	}
	if happened["former stream declared"] == 0 {
		t.Error("the seed no longer has a former stream declared")
	}
}

func runFileSeeds(t *testing.T, mode fileMode, alsoWanted ...string) {
	first, count := uint64(1), setting(t, "SLUICE_SIM_SEEDS", defaultFileSeeds)
	if seed := setting(t, "SLUICE_SIM_SEED", 0); seed != 0 {
		first, count = seed, setting(t, "SLUICE_SIM_SEEDS", 1)
	}
	happened := map[string]int{}
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint("SLUICE_SIM_SEED=", seed), func(t *testing.T) {
			for _, fault := range simulateFiles(t, seed, happened, mode) {
				t.Error(fault)
			}
		})
	}
	t.Log(happened)
	for _, what := range append(alsoWanted,
		"crash with a file half loaded", "file grown", "file replaced", "file back", "half-written row", "backup restored", "data folder lost",
		"row passed over", "letter replayed", "halt verified", "stream renamed", "names shown",
	) {
		if count >= defaultFileSeeds && happened[what] == 0 {
			t.Errorf("the simulation never got to: %s", what)
		}
	}
}

func TestSimulationOfFilesCatchesASourceThatIgnoresMarks(t *testing.T) {
	if testing.Short() {
		t.Skip("runs seeds until the fault shows")
	}
	isDoubled := func(fault string) bool { return strings.Contains(fault, "is doubled") }
	for _, bySend := range []bool{false, true} {
		caught := false
		for seed := uint64(0); seed < defaultFileSeeds && !caught; seed++ {
			caught = slices.ContainsFunc(simulateFiles(t, seed, map[string]int{}, fileMode{bySend: bySend, ignoreMarks: true}), isDoubled)
		}
		if !caught {
			t.Errorf("with bySend %t, no seed showed that a row is doubled", bySend)
		}
	}
}

func simulateFiles(t *testing.T, seed uint64, happened map[string]int, mode fileMode) (faults []string) {
	synctest.Test(t, func(t *testing.T) {
		s := &fileSimulation{world: newWorld(t, seed), random: rand.New(rand.NewPCG(seed, 0)), happened: happened, fileMode: mode}
		s.source, s.stream, s.streams = "drop", "orders", []string{"orders"}
		s.bucket.files = map[string]*simFile{}
		defer s.close()
		s.start()
		defer func() { s.stopLoading() }()
		s.run()
		faults = s.audit()
		if len(faults) > 0 && !mode.ignoreMarks {
			t.Log(strings.Join(s.steps, "\n"))
		}
	})
	return faults
}

type fileSimulation struct {
	*world
	random   *rand.Rand
	happened map[string]int
	fileMode

	bucket simBucket
	runner *source.Runner
	job    *sendJob // if bySend is set
	// stopLoading ends the source or the job.
	stopLoading func()
	lastID      int
	backups     []simBackup
	// source and stream are the present names, and streams has all that the stream has had.
	source, stream string
	streams        []string
	// recovering says that the source may still go by rows that it found in the tables. It forgets those of a file that is away.
	recovering bool
	steps      []string // for the report of a failure
}

type simBackup struct {
	dir     string // empty for a new data folder
	streams []string
}

// settings has a rule that makes letters of some rows, unless it is lifted.
func (s *fileSimulation) settings(strict bool, formerStreams ...string) *config.Config {
	rules := ""
	if strict {
		rules = ", rules: {qty: {max: 100}}"
	}
	streams := []string{s.streamSettings(s.stream, rules)}
	for _, name := range formerStreams {
		streams = append(streams, s.streamSettings(name, rules))
	}
	cfg := s.load(fmt.Sprintf(`
file_sources: {%s: {url: "s3://drop", stream: %s, interval: 700ms, on_replaced: load, on_dropped: resend}}
streams: {%s}`, s.source, s.stream, strings.Join(streams, ", ")))
	cfg.Limits.BatchBytes, cfg.Delivery.SchemaRefresh = simBatchBytes, 5*time.Second
	if s.bySend {
		cfg.FileSources = nil
	}
	return cfg
}

func (s *fileSimulation) streamSettings(name, more string) string {
	return fmt.Sprintf("%s: {table: ORDERS, create: true, on_new_field: add, shards: %d, columns: {id: NUMBER, qty: NUMBER}%s}", name, 1+s.seed%2, more)
}

// start boots the gateway and its source.
func (s *fileSimulation) start() {
	s.cfg.Store(s.settings(true))
	s.fs.SetSyncDelay(20 * time.Millisecond)
	s.boot()
	db := markedTables{sqlSession: sqlSession{s.sql, link{s.world, s.life.Load()}}, blind: s.ignoreMarks}
	kind := files.NewKind(func(context.Context, *source.Host, config.FileSource) (filestore.Store, files.Warehouse, error) {
		return &s.bucket, db, nil
	})
	s.runner = source.NewRunner(source.Options{Gateway: s.gateway(), Logger: s.logger}, kind)
	s.ok(s.runner.Apply(s.Context(), s.cfg.Load(), func(func()) error { return nil }))
	s.stopLoading = s.runner.Close
	if s.bySend {
		s.startJob(db)
	}
}

func (s *fileSimulation) startJob(db files.Warehouse) {
	sent := files.NewSent(source.Options{Gateway: s.gateway(), Logger: s.logger}, db, s.runner.Config, s.gateway().Lags)
	job := &sendJob{gateway: s.gateway(), sent: sent, stream: s.stream, bucket: &s.bucket}
	ctx, cancel := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() { job.repeat(ctx) })
	s.job, s.stopLoading = job, func() {
		cancel()
		running.Wait()
		s.runner.Close()
	}
}

func (s *fileSimulation) note(what string) {
	s.happened[what]++
	s.steps = append(s.steps, time.Now().Format("15:04:05.000 ")+what)
}

func (s *fileSimulation) run() {
	steps := []func(){
		s.addFile, s.addFile, s.addFile, s.growFile, s.growFile, s.growFile, s.replaceFile, s.toggleFile,
		s.cutPower, s.cutPower, s.outage, s.takeBackup, s.takeBackup, s.putBackupBack, s.putBackupBack, s.verifyHalts, s.rename,
	}
	rare := []func(){s.loseDataFolder, s.dropTable, s.replayLetters, s.catchUp}
	s.addFile()
	for range 60 {
		if s.random.IntN(12) == 0 {
			rare[s.random.IntN(len(rare))]()
		} else {
			steps[s.random.IntN(len(steps))]()
		}
		time.Sleep(time.Duration(s.random.Int64N(int64(1200 * time.Millisecond))))
	}
	s.showAllFiles()
	s.catchUp()
}

func (s *fileSimulation) showAllFiles() {
	for _, name := range s.bucket.names() {
		s.bucket.change(name, func(f *simFile) { f.hidden, f.shown = false, len(f.content) })
	}
}

// write adds rows to a file. Some break the rule, and some bring a new column. The last may show only in part.
func (s *fileSimulation) write(name string, replace bool) {
	s.bucket.change(name, func(f *simFile) {
		if replace {
			f.content, f.ids = nil, nil
		}
		isCSV := strings.HasSuffix(name, ".csv")
		if isCSV && len(f.content) == 0 {
			f.content = []byte("id,qty\n")
		}
		for range 1 + s.random.IntN(30) {
			s.lastID++
			f.ids = append(f.ids, s.lastID)
			switch qty := s.random.IntN(115); {
			case isCSV:
				f.content = fmt.Appendf(f.content, "%d,%d\n", s.lastID, qty)
			case s.random.IntN(60) == 0:
				f.content = fmt.Appendf(f.content, `{"id":%d,"qty":%d,"new%[1]d":1}`+"\n", s.lastID, qty)
			default:
				f.content = fmt.Appendf(f.content, `{"id":%d,"qty":%d}`+"\n", s.lastID, qty)
			}
		}
		f.shown = len(f.content)
		if !isCSV && s.random.IntN(4) == 0 {
			s.note("half-written row")
			f.shown -= 3
		}
	})
}

func (s *fileSimulation) anyFile() string {
	names := s.bucket.names()
	return names[s.random.IntN(len(names))]
}

// addFile's name may sort before those of earlier files.
func (s *fileSimulation) addFile() {
	s.note("file added")
	s.write(fmt.Sprint(s.random.Uint32(), []string{".csv", ".ndjson"}[s.random.IntN(2)]), false)
}

func (s *fileSimulation) growFile() {
	s.note("file grown")
	s.write(s.anyFile(), false)
}

func (s *fileSimulation) replaceFile() {
	s.note("file replaced")
	s.write(s.anyFile(), true)
}

// toggleFile takes a file out of the listing, or brings it back.
func (s *fileSimulation) toggleFile() {
	s.bucket.change(s.bucket.names()[0], func(f *simFile) {
		if f.hidden {
			s.note("file back")
		}
		f.hidden = !f.hidden && !s.recovering
	})
}

// stop ends the gateway without warning, and leaves what its disk kept.
func (s *fileSimulation) stop() {
	if status, err := s.runner.Gateway().Stream(s.Context(), s.stream); err == nil {
		s.happened["row passed over"] += int(status.Rows.Deduplicated)
	}
	if s.bucket.isBeingRead() {
		s.note("crash with a file half loaded")
	}
	s.life.Load().die()
	s.fs = s.fs.Crash()
	s.stopLoading()
	s.shutDown()
}

func (s *fileSimulation) cutPower() {
	s.note("power cut")
	s.stop()
	s.start()
}

// rename may also change nothing, or undo an earlier one.
func (s *fileSimulation) rename() {
	s.stop()
	source, stream := []string{"drop", "inbox"}[s.random.IntN(2)], []string{"orders", "sales", "deals"}[s.random.IntN(3)]
	if source != s.source {
		s.note("source renamed")
	}
	if stream != s.stream {
		s.note("stream renamed")
	}
	s.source, s.stream = source, stream
	s.steps = append(s.steps, "the names are "+source+" and "+stream)
	if !slices.Contains(s.streams, stream) {
		s.streams = append(s.streams, stream)
	}
	s.start()
}

// showNames makes a data folder know every name that the stream has had, as the manual says to.
func (s *fileSimulation) showNames() {
	s.note("names shown")
	var streams []string
	for _, name := range s.streams {
		streams = append(streams, s.streamSettings(name, ""))
	}
	s.configure("streams: {" + strings.Join(streams, ", ") + "}")
	s.boot()
	s.shutDown()
}

func (s *fileSimulation) outage() {
	if s.bySend && s.recovering { // The manual says not to send then.
		return
	}
	s.note("outage")
	s.away.Store(true)
	s.addFile()
	time.Sleep(time.Duration(s.random.Int64N(int64(8 * time.Second))))
	s.away.Store(false)
}

func (s *fileSimulation) takeBackup() {
	s.note("backup taken")
	s.stop()
	s.backups = append(s.backups, simBackup{dir: s.TempDir(), streams: s.streams})
	s.copyOut(s.backups[len(s.backups)-1].dir)
	s.start()
}

// replaceDataFolder takes long enough for Snowflake to commit what it has been sent.
func (s *fileSimulation) replaceDataFolder(backup simBackup) {
	s.stop()
	time.Sleep(10 * time.Second)
	s.showAllFiles()
	s.recovering = true
	s.fs = vfs.NewMem(s.seed + s.boots)
	if backup.dir != "" {
		s.copyIn(backup.dir)
	}
	if slices.ContainsFunc(s.streams, func(name string) bool { return name != s.stream && !slices.Contains(backup.streams, name) }) {
		s.showNames()
	}
	s.start()
}

// putBackupBack gives the later backups up, as the two steps below give up all. Rows that are pending in one would be
// sent although the source has loaded them again.
func (s *fileSimulation) putBackupBack() {
	if len(s.backups) > 0 {
		s.note("backup restored")
		s.backups = s.backups[:1+s.random.IntN(len(s.backups))]
		s.replaceDataFolder(s.backups[len(s.backups)-1])
	}
}

func (s *fileSimulation) loseDataFolder() {
	s.note("data folder lost")
	s.backups = nil
	s.replaceDataFolder(simBackup{})
}

func (s *fileSimulation) dropTable() {
	s.catchUp()   // The source has then seen the table.
	if s.bySend { // It would make dead letters again, as the manual says.
		return
	}
	s.note("table dropped")
	s.backups, s.recovering = nil, true
	s.showAllFiles()
	s.sql.locked(func() { s.sql.drop(tableName("orders")) })
	s.addFile()
}

func (s *fileSimulation) verifyHalts() {
	for _, stream := range s.gateway().Streams(s.Context()) {
		for _, c := range stream.Channels {
			if c.State != "halted" {
				continue
			}
			if _, err := s.gateway().ResolveChannel(s.Context(), stream.Name, c.Name, intake.Verify); err == nil {
				s.note("halt verified")
			}
		}
	}
}

// catchUp waits until the source has no lag and the gateway nothing pending, for long enough to look at the table.
func (s *fileSimulation) catchUp() {
	began, busy := time.Now(), time.Now()
	var declared []string
	s.await(time.Hour, "end to the loading", func() bool {
		s.verifyHalts()
		for _, name := range s.streams { // A former stream needs its settings for any rows that wait for their table.
			status, _ := s.gateway().Stream(s.Context(), name)                      // A new data folder may not have it.
			waits := status.Rows.Pending > 0 || status.State == intake.StateBlocked // A batch may wait that has only a position.
			if name != s.stream && waits && time.Since(began) > time.Minute && !slices.Contains(declared, name) {
				s.note("former stream declared")
				declared = append(declared, name)
				s.apply(s.settings(true, declared...))
			}
		}
		status, err := s.runner.Gateway().Stream(s.Context(), s.stream)
		if err != nil || status.State != intake.StateActive || s.isBehind(status) || !s.quiet() {
			busy = time.Now()
		}
		return time.Since(busy) > 10*time.Second
	})
	s.recovering = false
	if len(declared) > 0 {
		s.apply(s.cfg.Load())
	}
}

func (s *fileSimulation) apply(cfg *config.Config) {
	s.ok(s.gateway().Reload(s.Context(), cfg))
	s.ok(s.runner.Apply(s.Context(), cfg, func(func()) error { return nil }))
}

func (s *fileSimulation) isBehind(status intake.StreamStatus) bool {
	if s.bySend {
		return s.job.isBehind()
	}
	return status.Sources[0].Lag != 0
}

func (s *fileSimulation) replayLetters() {
	s.catchUp()
	s.ok(s.gateway().Reload(s.Context(), s.settings(false)))
	s.note("replay")
	replayed, err := s.gateway().Replay(s.Context(), s.stream, intake.ReplayRequest{})
	s.ok(err)
	s.happened["letter replayed"] += int(replayed.Replayed)
	s.catchUp()
	s.ok(s.gateway().Reload(s.Context(), s.cfg.Load()))
}

// wholeRow finds the id in a dead letter's original, unless that is of a half-written row.
var wholeRow = regexp.MustCompile(`(?:^\{"id":(\d+),.*\}|\n(\d+),\d+)\s*$`)

func (s *fileSimulation) audit() (faults []string) {
	places := map[int][]string{} // the _SLUICE_ROW or the letter's id of each copy
	for _, row := range s.tables.Rows(tableName("orders")) {
		places[number(row, "ID")] = append(places[number(row, "ID")], text(row, schema.RowID))
	}
	for _, letter := range s.letterRows() {
		if match := wholeRow.FindSubmatch(letter.Original); match != nil && !letter.deleted {
			id, _ := strconv.Atoi(string(match[1]) + string(match[2]))
			places[id] = append(places[id], letter.ID)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(places)) {
		if len(places[id]) > 1 {
			faults = append(faults, fmt.Sprintf("row %d is doubled: %s", id, places[id]))
		}
	}
	for name, f := range s.bucket.files {
		for _, id := range f.ids {
			if places[id] == nil {
				faults = append(faults, fmt.Sprintf("row %d of %s is lost", id, name))
			}
		}
	}
	return append(faults[:min(len(faults), 10)], s.misuses()...)
}

// A simBucket is a filestore.Store in memory.
type simBucket struct {
	mu      sync.Mutex
	files   map[string]*simFile
	readers int
	changes atomic.Int64
}

type simFile struct {
	content []byte
	ids     []int
	shown   int // how much of the content has been written
	version int
	hidden  bool
}

func (b *simBucket) names() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.files))
}

func (b *simBucket) change(name string, edit func(*simFile)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.files[name] == nil {
		b.files[name] = new(simFile)
	}
	edit(b.files[name])
	b.files[name].version++
	b.changes.Add(1)
}

func (b *simBucket) isBeingRead() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.readers > 0
}

func (b *simBucket) Root() string { return "s3://drop/" }

func (b *simBucket) List(_ context.Context, yield func(filestore.File)) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(b.files)) {
		if f := b.files[name]; !f.hidden {
			yield(filestore.File{Name: name, Size: int64(f.shown), Version: strconv.Itoa(f.version)})
		}
	}
	return nil
}

func (b *simBucket) Open(ctx context.Context, listed filestore.File) (io.ReadCloser, error) {
	wait.Sleep(ctx, jitter(listed.Name, 50*time.Millisecond))
	b.mu.Lock()
	defer b.mu.Unlock()
	f := b.files[listed.Name]
	if strconv.Itoa(f.version) != listed.Version {
		return nil, filestore.ErrStale
	}
	b.readers++
	return simDownload{Reader: bytes.NewReader(f.content[:f.shown]), bucket: b}, nil
}

type simDownload struct {
	*bytes.Reader
	bucket *simBucket
}

func (d simDownload) Close() error {
	d.bucket.mu.Lock()
	defer d.bucket.mu.Unlock()
	d.bucket.readers--
	return nil
}

// markedTables is the files.Warehouse of one life. If it is blind, it finds no ids.
type markedTables struct {
	sqlSession
	blind bool
}

func (m markedTables) Created(ctx context.Context, table schema.Name) (created time.Time, err error) {
	err = m.exec(ctx, "show", table, func(name emulated.Name) { created = m.created[name] })
	if errors.Is(err, warehouse.ErrNotFound) {
		return time.Time{}, nil
	}
	return created, err
}

func (m markedTables) TablesBeside(ctx context.Context, _ schema.Name) (map[schema.Name]time.Time, error) {
	if m.link.broken() {
		return nil, errUnreachable
	}
	tables := map[schema.Name]time.Time{}
	m.locked(func() {
		for name, created := range m.created {
			tables[schema.Name(name)] = created
		}
	})
	return tables, ctx.Err()
}

func (m markedTables) MarkedIDs(ctx context.Context, search warehouse.MarkSearch, yield func(string)) error {
	since := fmt.Sprintf("%014x", search.Since.UnixMicro())
	return m.ValuesBetween(ctx, search.Table, search.IDColumn, "0", "z", func(id string) {
		isLeftOut := slices.ContainsFunc(search.NotLogs, func(log string) bool { return log[:logTagDigits] == id[:logTagDigits] })
		if !m.blind && !isLeftOut && strings.Contains(id, format.MarkStart) && id[logTagDigits+1:] >= since &&
			(len(search.Files) == 0 || slices.Contains(search.Files, markedFile(id))) {
			yield(id)
		}
	})
}

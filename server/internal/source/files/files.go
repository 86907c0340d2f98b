// Package files is the source that watches a folder, or a prefix in a bucket, and loads each file exactly once.
//
// Each file is a partition, known by its full address and read by package filesend. Its stored position says how far
// it is loaded and, once that is all of it, as which version. So every pass can list everything, which finds a late
// file under any name, and still read only what is new or changed. What is held here in memory only saves look-ups.
//
// The position of a file that has left the listing is allowed to expire, so that the stream's producers follow the
// number of files that are there, not the number that ever were.
//
// A source that is renamed, or whose stream is, goes on from what it stored before: see renamed.go and predecessor.go.
//
// Sent does for `sluice send` what a source does for itself: it watches the tables, and finds a file's rows in them.
package files

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/row/schema"
	"github.com/sluice/sluice/internal/snowflake/warehouse"
	"github.com/sluice/sluice/internal/tool/filesend"
	"github.com/sluice/sluice/internal/wait"
	"github.com/sluice/sluice/server/internal/source"
)

// concurrentFiles is how many files one source works on at a time. Each holds a few batches' worth of memory.
const concurrentFiles = 8

const generalRemedy = "check that the gateway can reach and read it; it goes on by itself"

// Warehouse is what a file source or Sent asks of Snowflake.
type Warehouse interface {
	Created(context.Context, schema.Name) (time.Time, error)
	Describe(context.Context, schema.Name) (schema.Table, error)
	TablesBeside(ctx context.Context, beside schema.Name) (map[schema.Name]time.Time, error)
	MarkedIDs(ctx context.Context, search warehouse.MarkSearch, yield func(id string)) error
	MarkedFiles(ctx context.Context, search warehouse.MarkSearch, yield func(file string, first, last int64)) error
}

// Kind registers the section file_sources.
var Kind = NewKind(func(ctx context.Context, host *source.Host, settings config.FileSource) (filestore.Store, Warehouse, error) {
	files, err := filestore.New(ctx, settings)
	return files, host.Warehouse, err
})

// NewKind returns Kind with its own way to the outside, as the simulation needs.
func NewKind(reach func(context.Context, *source.Host, config.FileSource) (filestore.Store, Warehouse, error)) source.Kind {
	heavyTurn := semaphore.NewWeighted(1)
	specs := func(cfg *config.Config) map[string]source.Spec {
		specs := map[string]source.Spec{}
		for name, settings := range cfg.FileSources {
			specs[name] = source.Spec{Settings: settings, Interval: settings.Interval,
				New: func(ctx context.Context, host *source.Host) (source.Source, error) {
					files, db, err := reach(ctx, host, settings)
					return &watcher{host: host, settings: settings, store: files, warehouse: db, heavyTurn: heavyTurn}, err
				}}
		}
		return specs
	}
	return source.Kind{Name: "file", Title: "File", Remedy: generalRemedy, Specs: specs}
}

// A watcher is one file source. It is a source.Source and a source.Reporter.
type watcher struct {
	host      *source.Host
	settings  config.FileSource
	store     filestore.Store
	warehouse Warehouse
	// heavyTurn is shared by all sources, and held by the one file that may take limits.file_memory.
	heavyTurn *semaphore.Weighted
	// formerNames has the stream's earlier names. It is set by recover, before any file is loaded.
	formerNames []string

	mu sync.Mutex // guards the rest and every entry, and is never held across I/O
	// entries has the files that are known while this node runs the source, by name.
	entries  map[string]*entry
	failures map[string]*failure // of those among them whose last attempt failed
	waiting  int64               // files that are due or being loaded
	leftOut  leftOut             // in the last listing

	checkpoint checkpoint // as it is stored
	// found is what the tables have of the files whose positions may lag behind them.
	found filesend.Found
	// sending has the start of each batch that is being stored, and lastSent is when one last ended.
	sending  map[*source.Partition]time.Time
	lastSent time.Time
}

// An entry is what is known of one file.
type entry struct {
	loaded   string // the version that is known to be loaded whole, if any
	lastPass int    // the last one that listed it
	busy     bool   // it is waiting for a worker, or has one
}

func (w *watcher) Feeds(stream string) bool { return stream == w.settings.Stream }

// Run returns only when the source stops, or must recover again.
func (w *watcher) Run(ctx context.Context) error {
	if err := w.recover(ctx); err != nil {
		return err
	}
	w.reset(map[string]*entry{})
	defer w.reset(nil) // Another node may move the positions before this one runs again.
	ctx, stop := context.WithCancel(ctx)
	var checkpoints errgroup.Group
	checkpoints.Go(func() error {
		defer stop()
		return w.keepCheckpoint(ctx)
	})
	w.makePasses(ctx)
	stop()
	return checkpoints.Wait()
}

// makePasses makes one every interval. Loading goes on across passes, so that a large file does not hold up later ones.
func (w *watcher) makePasses(ctx context.Context) {
	var workers errgroup.Group
	workers.SetLimit(concurrentFiles)
	defer workers.Wait() //nolint:errcheck // None fails.

	for pass := 1; ctx.Err() == nil && !w.host.Draining(); pass++ {
		due, gone, err := w.list(ctx, pass)
		if ctx.Err() == nil {
			w.host.SetProblem(err)
		}
		for _, file := range due {
			w.start(ctx, &workers, func() { w.visit(ctx, file) })
		}
		for _, name := range gone {
			w.start(ctx, &workers, func() { w.forget(ctx, name) })
		}
		wait.Sleep(ctx, w.settings.Interval)
	}
}

// start waits for a free worker and gives it the work, unless the source is stopping.
func (w *watcher) start(ctx context.Context, workers *errgroup.Group, work func()) {
	if ctx.Err() == nil && !w.host.Draining() {
		workers.Go(func() error {
			work()
			return nil
		})
	}
}

func (w *watcher) reset(entries map[string]*entry) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.entries = entries
	w.failures = map[string]*failure{}
	w.waiting = 0
	w.leftOut = leftOut{}
	w.sending = map[*source.Partition]time.Time{}
	w.lastSent = time.Now() // An earlier run may have sent batches after the checkpoint.
}

// list returns the files that may have rows to load, and the names of those that have gone. It marks both as busy.
func (w *watcher) list(ctx context.Context, pass int) (due []filestore.File, gone []string, err error) {
	var unknown leftOut
	listed := false
	err = w.store.List(ctx, func(file filestore.File) {
		listed = true
		switch classify(file, w.settings.Pattern) {
		case wanted:
			if w.noteListed(file, pass) {
				due = append(due, file)
			}
		case unknownFormat:
			unknown.add(file.Name)
		}
	})
	if err != nil {
		return due, nil, w.listProblem(err)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.leftOut = unknown
	for name, e := range w.entries {
		if e.lastPass == pass || e.busy {
			continue
		}
		delete(w.failures, name)
		if listed { // A folder with nothing at all may be a disk that is not mounted.
			e.busy = true
			gone = append(gone, name)
		}
	}
	if listed {
		w.keepFoundOfDue()
	}
	return due, gone, nil
}

func (w *watcher) listProblem(err error) error {
	return source.Problemf(filestore.ListRemedy(w.settings), "%s cannot be listed: %v", w.settings.URL, err)
}

// noteListed reports whether a file is due, and then marks it as busy.
func (w *watcher) noteListed(file filestore.File, pass int) (due bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	e := w.entries[file.Name]
	if e == nil {
		e = new(entry)
		w.entries[file.Name] = e
	}
	e.lastPass = pass
	if e.busy || e.loaded == file.Version {
		return false
	}
	e.busy = true
	w.waiting++
	return true
}

// visit loads what a file has that is new, unless an earlier failure still stands, and notes the outcome.
func (w *watcher) visit(ctx context.Context, file filestore.File) {
	w.mu.Lock()
	failed := w.failures[file.Name]
	w.mu.Unlock()

	partition, settings := w.partition(file.Name), w.host.Config()
	token, err := partition.StoredToken(ctx)
	switch {
	case err == nil && w.isLoaded(token, file):
		failed = nil
	case err == nil && failed.stands(file, token, settings):
	default:
		if err == nil && failed != nil && token == "" {
			err = w.findRowsAgain(ctx, file) // Its producer may have been reset, after its rows were deleted.
		}
		if err == nil {
			err = partition.Try(ctx, func(ctx context.Context, _ string) error { return w.load(ctx, partition, file) })
		}
		if ctx.Err() != nil || w.host.Draining() {
			return
		}
		failed = w.judge(file, partition, settings, err, failed)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting--
	e := w.entries[file.Name]
	e.busy = false
	if failed == nil {
		e.loaded = file.Version
		delete(w.failures, file.Name)
	} else {
		e.loaded = ""
		w.failures[file.Name] = failed
	}
}

// forget lets the position of a file that has gone expire. After a failure the next pass tries again.
func (w *watcher) forget(ctx context.Context, name string) {
	err := w.retire(ctx, w.partition(name))

	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		delete(w.entries, name)
		return
	}
	// The position may be expiring all the same, so a file that comes back must be visited.
	e := w.entries[name]
	e.loaded = ""
	e.busy = false
}

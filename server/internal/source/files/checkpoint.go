package files

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/row/schema"
	"github.com/sluice/sluice/internal/tool/filesend"
	"github.com/sluice/sluice/internal/wait"
	"github.com/sluice/sluice/server/internal/source"
)

// maxCheckpointWait bounds the time between two checkpoints while files are loaded, and so the ids that a start reads.
const maxCheckpointWait = 5 * time.Second

// A checkpoint is what a source stores about itself, as the offset token of one more producer. Its JSON form may grow
// but not change. Times are in microseconds since 1970.
type checkpoint struct {
	// Since says that the files' positions cover every batch that was taken before it.
	Since int64 `json:"since"`
	tableHistory
	// Lost has the tables that have gone, as Tables had them, until on_dropped has said what becomes of the files of
	// earlier rounds.
	Lost map[string]string `json:"lost,omitempty"`
	// Resend voids the position of every file whose round is earlier.
	Resend int64 `json:"resend,omitempty"`
	// Names has the present name of the source's stream, and its earlier ones.
	Names lineage `json:"names,omitempty"`
}

func (c checkpoint) token() string {
	text, _ := json.Marshal(c) // Numbers and strings cannot fail.
	return string(text)
}

func parseCheckpoint(token string) (c checkpoint, err error) {
	if token != "" && json.Unmarshal([]byte(token), &c) != nil {
		return c, source.ErrForeignToken
	}
	return c, nil
}

// checkpointProducer is no file's, since a file's path cannot end in a slash.
func (w *watcher) checkpointProducer(sourceName string) string { return w.producer(sourceName + "/") }

func (w *watcher) checkpointPartition() *source.Partition {
	return w.host.NewPartition("the source's checkpoint", w.settings.Stream, w.checkpointProducer(w.host.Name))
}

func (w *watcher) tables() streamTables {
	return streamTables{
		name: w.settings.Stream, formerNames: w.formerNames,
		config: w.host.Config(), gateway: w.host.Gateway, warehouse: w.warehouse, logger: w.host.Logger,
	}
}

// recover reads the checkpoint, applies on_dropped, and finds the rows that the positions may not cover. It runs
// before any file is loaded.
func (w *watcher) recover(ctx context.Context) error {
	token, err := w.checkpointPartition().StoredToken(ctx)
	if err != nil {
		return err
	}
	stored, err := parseCheckpoint(token)
	if err != nil {
		return err
	}
	next, err := w.afterRenames(ctx, w.lookAtTables(ctx, stored, nil), token == "")
	if err != nil {
		return err
	}
	if w.formerNames, err = w.markedNames(ctx, next); err != nil {
		return err
	}
	refill := w.mustResend(next)
	if refill {
		// Rows that are on their way may reach the new table, and must be found there.
		if err := w.tables().awaitCommits(ctx, min(w.settings.Interval, time.Second)); err != nil {
			return err
		}
		next.Lost, next.Resend, next.Since = nil, next.Round, 0
	}
	var found filesend.Found
	// A cluster's logs are in Kafka, and are not restored from backups.
	if isCluster := w.host.Own != nil; !isCluster || next.Since == 0 {
		var searched []schema.Name
		if found, searched, err = w.findRows(ctx, time.UnixMicro(next.Since), refill); err != nil {
			return err
		}
		if next.Since == 0 && len(found) > 0 { // A new log knows none of the tables that rows have named.
			next = w.lookAtTables(ctx, next, searched)
		}
	}
	w.mu.Lock()
	w.checkpoint, w.found = stored, found
	w.mu.Unlock()
	return w.save(ctx, next)
}

// lookAtTables returns c as it is after a look at which tables stand under the stream's names, and under some more. If
// Snowflake cannot be asked, that is left to the next look.
func (w *watcher) lookAtTables(ctx context.Context, c checkpoint, more []schema.Name) checkpoint {
	lost := map[string]string{}
	if next, gone, err := w.tables().look(ctx, c.tableHistory, append(more, namesOf(c.Lost)...)); err == nil {
		c.tableHistory, lost = next, gone
	}
	maps.Copy(lost, c.Lost)
	// A table that is back was undropped, or was only hidden from the role.
	maps.DeleteFunc(lost, func(name, id string) bool { return c.Tables[name] == id || w.settings.OnDropped == config.DroppedKeep })
	c.Lost = lost
	return c
}

func (w *watcher) mustResend(c checkpoint) bool {
	return len(c.Lost) > 0 && w.settings.OnDropped == config.DroppedResend
}

// save stores the next checkpoint. It returns source.ErrRestart if the stored one is not the last that it knows of.
func (w *watcher) save(ctx context.Context, next checkpoint) error {
	w.mu.Lock()
	last := w.checkpoint
	w.mu.Unlock()
	if next.token() == last.token() {
		return nil
	}
	partition := w.checkpointPartition()
	err := partition.Try(ctx, func(ctx context.Context, token string) error {
		if stored, err := parseCheckpoint(token); err != nil || stored.token() != last.token() {
			return source.ErrRestart
		}
		return partition.Move(ctx, next.token())
	})
	if err == nil {
		w.mu.Lock()
		w.checkpoint = next
		w.mu.Unlock()
	}
	return err
}

// keepCheckpoint moves the checkpoint on while files are loaded, and watches the tables, until ctx ends. It returns
// source.ErrRestart if the source must recover again. After any other failure its next turn tries again.
func (w *watcher) keepCheckpoint(ctx context.Context) error {
	looked := time.Now()
	for wait.Sleep(ctx, min(w.settings.Interval, maxCheckpointWait)) {
		next, stored := w.nextCheckpoint()
		// The first rows may make the table, which is then named as soon as it is there.
		if stored || len(next.Tables) == 0 || time.Since(looked) >= w.host.Config().Delivery.SchemaRefresh {
			next, looked = w.lookAtTables(ctx, next, nil), time.Now()
		}
		err := w.save(ctx, next)
		if errors.Is(err, source.ErrRestart) || err == nil && w.mustResend(next) {
			return source.ErrRestart
		}
	}
	return nil
}

// nextCheckpoint returns the checkpoint with Since as late as it can be, and whether a batch has been sent after the last.
func (w *watcher) nextCheckpoint() (next checkpoint, stored bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	next = w.checkpoint
	stored = len(w.sending) > 0 || w.lastSent.UnixMicro() >= next.Since
	if len(w.found) > 0 || !stored {
		return next, stored
	}
	next.Since = time.Now().UnixMicro()
	for _, began := range w.sending {
		next.Since = min(next.Since, began.UnixMicro())
	}
	return next, true
}

// send stores a batch of a file. The checkpoint stays before it until that has ended.
func (w *watcher) send(ctx context.Context, partition *source.Partition, batch source.Batch) error {
	w.mu.Lock()
	w.sending[partition] = time.Now()
	w.mu.Unlock()
	err := partition.Store(ctx, batch)
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.sending, partition)
	w.lastSent = time.Now()
	return err
}

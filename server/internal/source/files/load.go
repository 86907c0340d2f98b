package files

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/tool/filesend"
	"github.com/sluice/sluice/server/internal/source"
)

// lightFileBytes is the memory that any Parquet or Arrow file may take while it is cut.
const lightFileBytes = 2 << 20

// load stores the rows of a file that follow its position. One that needs more memory than lightFileBytes waits for
// its turn at limits.file_memory, and goes on from where it stopped.
func (w *watcher) load(ctx context.Context, partition *source.Partition, file filestore.File) error {
	if err := w.loadWithin(ctx, partition, file, lightFileBytes); !needsMoreMemory(err) {
		return err
	}
	if err := w.heavyTurn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.heavyTurn.Release(1)
	return w.loadWithin(ctx, partition, file, int64(w.host.Config().Limits.FileMemory))
}

func needsMoreMemory(err error) bool {
	unreadable, ok := errors.AsType[*format.Error](err)
	return ok && unreadable.Code == format.CodeFileMemory
}

// loadWithin stores the rows, and then notes that this version of the file is whole.
func (w *watcher) loadWithin(ctx context.Context, partition *source.Partition, file filestore.File, memoryBytes int64) error {
	at, err := w.parsePosition(partition.State().Token)
	if err != nil {
		return err
	}
	if file.Size > 0 { // A file that was emptied is judged once it has content again.
		if at.Read, err = w.storeRows(ctx, partition, file, at, memoryBytes); err != nil {
			return err
		}
	}
	at.Whole = file.Version
	return partition.Move(ctx, at.token())
}

// storeRows stores the rows that follow a position, and returns the place after the last.
func (w *watcher) storeRows(ctx context.Context, partition *source.Partition, file filestore.File, at position, memoryBytes int64) (*filesend.Token, error) {
	from := at.Read
	settings := w.host.Config()
	stream, _, _ := settings.Stream(w.settings.Stream)
	options := filesend.Options{
		MaxBytes: int(settings.Limits.BatchBytes), MaxHeldBytes: memoryBytes, Encoding: stream.CSV.Encoding,
		OpenFile: func(ctx context.Context, _ filesend.Input) (io.ReadCloser, error) { return w.store.Open(ctx, file) },
	}
	reader, err := filesend.Open(ctx, w.input(file.Name, file.Size), options)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	if from != nil {
		policy := filesend.Policy{Replaced: w.settings.OnReplaced == config.ReplacedLoad}
		resumed, err := reader.ResumeStreaming(from.String(), nil, policy)
		if err != nil {
			return nil, err
		}
		if !resumed {
			w.host.Logger.Info("a file was replaced, and is loaded from its start", "file", file.Name)
			from = nil
		}
	}
	var offset int64
	if from != nil {
		offset = from.Offset
	}
	stored, err := filesend.Verify(ctx, func() (io.ReadCloser, error) { return w.store.Open(ctx, file) }, offset, w.foundOf(file)...)
	if err != nil {
		return nil, err
	}
	defer func() { w.logPassed(file, reader.Passed()) }()

	for {
		batch, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return from, nil
		}
		if err != nil {
			return nil, err
		}
		from = &batch.End
		origin := stored.Origin(w.fileDigest(file.Name), batch.End)
		origin.Name = strings.ToValidUTF8(file.Name, "\uFFFD")
		spec := reader.Spec(format.Spec{Shape: batch.Shape, File: origin})
		next := position{Read: from, Round: at.Round}
		if err := w.send(ctx, partition, source.Batch{Data: batch.Data, Format: spec, Token: next.token()}); err != nil {
			return nil, locate(err, batch.End)
		}
		if stored.PassedAt(batch.End) {
			w.setFound(file, nil)
		}
	}
}

// logPassed reports the lines of a file that were left out because they are no rows, such as a title or a total.
func (w *watcher) logPassed(file filestore.File, passed filesend.Passed) {
	for _, lines := range passed.Listed {
		w.host.Logger.Info("lines of a file were passed over", "file", file.Name, "first", lines.First, "last", lines.Last, "as", lines.What)
	}
	if passed.Unlisted > 0 {
		w.host.Logger.Info("more lines of a file were passed over", "file", file.Name, "lines", passed.Unlisted)
	}
}

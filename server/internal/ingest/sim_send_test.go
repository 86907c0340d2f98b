package ingest

import (
	"context"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/snowflake/warehouse"
	"github.com/sluice/sluice/internal/tool/filesend"
	"github.com/sluice/sluice/internal/wait"
	"github.com/sluice/sluice/server/internal/source/files"
)

// A sendJob takes the source's place in the simulation of files. For one life of the gateway, it does what
// `sluice send --replaced` does with the whole bucket, whenever that has changed or the last run has failed.
type sendJob struct {
	gateway intake.Gateway
	sent    *files.Sent
	stream  string
	bucket  *simBucket
	// covered is the bucket's changes at the start of the last run that succeeded.
	covered atomic.Int64
}

func (j *sendJob) isBehind() bool { return j.covered.Load() != j.bucket.changes.Load() }

func (j *sendJob) repeat(ctx context.Context) {
	for wait.Sleep(ctx, 300*time.Millisecond) {
		if changes := j.bucket.changes.Load(); j.isBehind() && j.run(ctx) == nil {
			j.covered.Store(changes)
		}
	}
}

func (j *sendJob) run(ctx context.Context) error {
	var inputs []filesend.Input
	listed := map[string]filestore.File{}
	_ = j.bucket.List(ctx, func(file filestore.File) { // It cannot fail.
		listed[file.Name] = file
		inputs = append(inputs, filesend.Input{Name: file.Name, Path: j.bucket.Root() + file.Name, Size: file.Size})
	})
	sender := filesend.Sender{
		Gateway: j, Stream: j.stream, Prefix: "send", Policy: filesend.Policy{Replaced: true},
		Search: func(ctx context.Context, search intake.RowSearch, yield func(intake.FoundID)) (intake.RowSearchResult, error) {
			return j.sent.Search(ctx, j.stream, search, yield)
		},
	}
	options := filesend.Options{MaxBytes: simBatchBytes, OpenFile: func(ctx context.Context, in filesend.Input) (io.ReadCloser, error) {
		return j.bucket.Open(ctx, listed[in.Name])
	}}
	for i, in := range inputs {
		if err := sender.Prepare(ctx, inputs[i:]); err != nil {
			return err
		}
		if _, err := sender.Send(ctx, in, options); err != nil {
			return err
		}
	}
	return nil
}

func (j *sendJob) Open(ctx context.Context, o filesend.ProducerOptions) (filesend.Producer, error) {
	session, opened, err := j.gateway.Open(ctx, intake.OpenRequest{Stream: j.stream, Producer: o.Name, Permanent: !o.Expires, Unordered: true})
	return &fileProducer{session: session, status: opened.Status, options: o}, err
}

// A fileProducer is a filesend.Producer without the SDK and the network.
type fileProducer struct {
	session intake.Session
	status  intake.ProducerStatus
	options filesend.ProducerOptions
}

func (p *fileProducer) Status() intake.ProducerStatus       { return p.status }
func (p *fileProducer) MaxBatchBytes() int                  { return simBatchBytes }
func (p *fileProducer) WaitCommitted(context.Context) error { panic("the job waits for no commit") }
func (p *fileProducer) Close(ctx context.Context) error     { return p.session.Close(ctx, false) }

func (p *fileProducer) SendBatch(ctx context.Context, b filesend.Batch) error {
	batch := intake.Batch{Sequence: p.status.LastSequence + 1, OffsetToken: b.End.String(), Format: p.options.Spec, Data: b.Data}
	batch.Format.Shape, batch.Format.File = b.Shape, b.Origin
	result, err := p.session.Send(ctx, batch).Wait(ctx)
	if err == nil {
		p.status.LastSequence, p.status.OffsetToken = batch.Sequence, batch.OffsetToken
		p.options.OnStored(batch.OffsetToken, result)
	}
	return err
}

func (m markedTables) MarkedFiles(ctx context.Context, search warehouse.MarkSearch, yield func(file string, first, last int64)) error {
	return m.MarkedIDs(ctx, search, func(id string) {
		at, _ := strconv.ParseInt(id[logTagDigits+1:][:14], 16, 64) // A gateway wrote it.
		yield(markedFile(id), at, at)
	})
}

func markedFile(id string) string {
	_, mark, _ := strings.Cut(id, format.MarkStart)
	return mark[:intake.FileDigestDigits]
}

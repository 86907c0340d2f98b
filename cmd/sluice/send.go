package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
)

func init() { register(newSendCommand) }

const (
	// sendOpenTimeout is short, because at first a silent gateway usually means a wrong URL.
	sendOpenTimeout = 10 * time.Second
	refusalsShown   = 20
)

// sender is one run of sluice send.
type sender struct {
	url      string
	wait     bool
	retryFor time.Duration

	stdin  io.Reader
	stderr io.Writer
	paths  []string

	// Written by the producer's callbacks, and read once it is closed.
	accepted, rejected, skipped, shown int
	lastRetry                          string
}

func newSendCommand() *cobra.Command {
	s := new(sender)
	cmd := &cobra.Command{
		Use:   "send STREAM FILE...",
		Short: "Load files into a stream",
		Long: "Send NDJSON or JSON files, plain or gzip, to a running gateway. The file - is\n" +
			"standard input.\n\nExit codes: 0, all rows taken; 2, some refused; 1, failure.",
		Example: "  sluice send payments monday.ndjson.gz tuesday.json --wait",
		Args:    cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			s.stdin, s.stderr, s.paths = cmd.InOrStdin(), cmd.ErrOrStderr(), args[1:]
			return s.run(cmd.Context(), args[0], cmd.OutOrStdout())
		},
	}
	cmd.Flags().StringVar(&s.url, "url", "http://127.0.0.1:8470", "the gateway's `URL`")
	cmd.Flags().BoolVar(&s.wait, "wait", false, "return only once Snowflake has committed the rows")
	cmd.Flags().DurationVar(&s.retryFor, "retry-for", 5*time.Minute, "how long to keep trying a gateway that has gone away or is full; 0 is for ever")
	return cmd
}

func (s *sender) run(ctx context.Context, stream string, stdout io.Writer) error {
	if err := checkInputs(s.paths); err != nil {
		return err
	}
	gateway, err := client.New(s.url, client.Options{})
	if err != nil {
		return unprefixed{err}
	}
	defer gateway.Close()
	producer, err := s.open(ctx, gateway, stream)
	if err != nil {
		return err
	}

	for i := 0; i < len(s.paths) && err == nil; i++ {
		err = s.sendFile(ctx, producer, i)
	}
	if err == nil && s.wait {
		err = producer.WaitCommitted(ctx)
	}
	// Also after a bad file, so that the summary covers all that was sent. The
	// producer's own failure comes first, since it stopped the earlier rows.
	if closeErr := producer.Close(ctx); closeErr != nil {
		err = closeErr
	}
	s.summarize(stdout, stream, err == nil && s.wait)
	switch {
	case err != nil:
		return s.explain(err)
	case s.rejected > 0:
		return withExit(exitPartial, nil)
	}
	return nil
}

// checkInputs finds a mistyped name before any row is sent.
func checkInputs(paths []string) error {
	for _, path := range paths {
		if path == "-" {
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		if info.IsDir() {
			return fmt.Errorf("%s is a folder; name the files in it", path)
		}
	}
	return nil
}

func (s *sender) open(ctx context.Context, gateway *client.Client, stream string) (*client.Producer, error) {
	ctx, cancel := context.WithTimeout(ctx, sendOpenTimeout)
	defer cancel()
	producer, err := gateway.Open(ctx, stream, client.ProducerOptions{
		NamePrefix: "send", RetryFor: s.retryFor, BufferBytes: 16 << 20, OnResult: s.count, OnRetry: s.noteRetry,
	})
	if _, refused := errors.AsType[*client.Error](err); refused {
		return nil, unprefixed{err}
	}
	if err != nil {
		return nil, withRemedy(unprefixed{err}, fmt.Sprintf("Is a gateway running at %s? Start one with `sluice dev`, or name yours with --url.", s.url))
	}
	return producer, nil
}

func (s *sender) sendFile(ctx context.Context, producer *client.Producer, file int) error {
	source, live := s.stdin, true
	if path := s.paths[file]; path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		source, live = f, false
	}
	input := interruptible(ctx, source)
	defer input.Close()
	// A batch's offset token says where it came from, which its result needs.
	err := splitJSON(input, live, producer.Status().MaxBatchBytes, func(batch []byte, rowsBefore int) error {
		return producer.SendBatch(ctx, batch, fmt.Sprintf("%d:%d", file, rowsBefore))
	})
	if err != nil {
		return fmt.Errorf("%s: %w", s.name(file), unprefixed{err})
	}
	return nil
}

// interruptible lets a signal end a read that waits for a quiet pipe.
func interruptible(ctx context.Context, source io.Reader) io.ReadCloser {
	r, w := io.Pipe()
	stop := context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		defer stop()
		_, err := io.Copy(w, source)
		w.CloseWithError(err)
	}()
	return r
}

func (s *sender) name(file int) string {
	if s.paths[file] == "-" {
		return "standard input"
	}
	return s.paths[file]
}

// locate turns a row of the batch with this token into FILE:ROW.
func (s *sender) locate(token string, row int) string {
	fileText, beforeText, _ := strings.Cut(token, ":")
	file, _ := strconv.Atoi(fileText) // The token is ours.
	before, _ := strconv.Atoi(beforeText)
	return fmt.Sprintf("%s:%d", s.name(file), before+row)
}

func (s *sender) count(r client.Result) {
	s.accepted += r.Accepted
	s.rejected += r.Rejected
	s.skipped += r.Filtered + r.Deduplicated
	s.showRefusals(r.OffsetToken, r.Errors)
}

func (s *sender) showRefusals(token string, rows []client.RowError) {
	for _, e := range rows[:min(len(rows), refusalsShown-s.shown)] {
		column := ""
		if e.Column != "" {
			column = strconv.Quote(e.Column) + ": "
		}
		fmt.Fprintf(s.stderr, "%s: %s%s (%s)\n", s.locate(token, e.Row), column, e.Message, e.Code)
		s.shown++
	}
}

func (s *sender) noteRetry(err error, _ time.Duration) {
	if message := err.Error(); message != s.lastRetry {
		s.lastRetry = message
		fmt.Fprintf(s.stderr, "%s; retrying\n", message)
	}
}

func (s *sender) summarize(w io.Writer, stream string, committed bool) {
	if s.rejected > s.shown {
		fmt.Fprintf(s.stderr, "%d more refused rows are not shown\n", s.rejected-s.shown)
	}
	summary := fmt.Sprintf("%s: %d rows accepted", stream, s.accepted)
	if committed {
		summary += " and committed"
	}
	if s.rejected > 0 {
		summary += fmt.Sprintf(", %d refused", s.rejected)
	}
	if s.skipped > 0 {
		summary += fmt.Sprintf(", %d filtered or deduplicated", s.skipped)
	}
	fmt.Fprintln(w, summary)
}

func (s *sender) explain(err error) error {
	if e, ok := errors.AsType[*client.Error](err); ok && !e.Retryable && e.OffsetToken != "" {
		s.showRefusals(e.OffsetToken, e.Rows)
		err = fmt.Errorf("stopped at the batch that starts at %s: %w", s.locate(e.OffsetToken, 1), unprefixed{err})
	}
	if s.accepted > 0 {
		return withRemedy(unprefixed{err}, "The rows counted above are stored, and sending them again would store them twice.")
	}
	return unprefixed{err}
}

// unprefixed drops the SDK's name from its errors, since report adds ours.
type unprefixed struct{ error }

func (e unprefixed) Error() string { return strings.ReplaceAll(e.error.Error(), "sluice: ", "") }
func (e unprefixed) Unwrap() error { return e.error }

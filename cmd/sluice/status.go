package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"
)

func init() { register(newStatusCommand) }

// streamStatus is the part of a stream's status that people are shown.
type streamStatus struct {
	Name, State, Cause, Remedy, Table string
	Alarms                            []string
	IntakePaused                      bool    `json:"intake_paused"`
	DeliveryPaused                    bool    `json:"delivery_paused"`
	BufferBytes                       int64   `json:"buffer_bytes"`
	OldestPendingSeconds              float64 `json:"oldest_pending_seconds"`
	Rows                              struct {
		Received, Committed, Pending, Filtered, Deduplicated, Dropped uint64
		DeadLettered                                                  uint64 `json:"dead_lettered"`
		RefusedBySnowflake                                            uint64 `json:"refused_by_snowflake"`
	}
	Channels []channelStatus
	Kafka    []partitionStatus

	raw json.RawMessage
}

type channelStatus struct {
	Name, State, Cause, Remedy   string
	Committed, Pending, Doubtful uint64
}

type partitionStatus struct {
	Topic, State           string
	Partition, Offset, Lag int64
}

func (s *streamStatus) needsPerson() bool {
	return slices.Contains([]string{"blocked", "halted", "failed"}, s.State)
}

// streams returns the status of one stream, or of all if names is empty.
func (r *remote) streams(ctx context.Context, names ...string) ([]streamStatus, error) {
	var list struct{ Streams []json.RawMessage }
	var err error
	if len(names) == 0 {
		err = r.call(ctx, http.MethodGet, "/v1/streams", nil, &list)
	} else {
		list.Streams = make([]json.RawMessage, 1)
		err = r.call(ctx, http.MethodGet, route("/v1/streams", names[0]), nil, &list.Streams[0])
	}
	streams := make([]streamStatus, len(list.Streams))
	for i := 0; i < len(streams) && err == nil; i++ {
		streams[i].raw = list.Streams[i]
		err = json.Unmarshal(list.Streams[i], &streams[i])
	}
	return streams, err
}

func newStatusCommand() *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use:   "status [STREAM]",
		Short: "Show whether anything is stuck or lost",
		Long: "Show each stream's state and the counts that account for its rows, with the cause\n" +
			"and remedy of any trouble. Naming a stream adds its channels.\n\n" +
			"Exit codes: 0, nothing needs a person; 2, a stream is blocked, halted or failed; 1, failure.",
		Example: "  sluice status\n  sluice status payments --watch",
		Args:    cobra.MaximumNArgs(1),
	}
	gateway, format := addRemoteFlags(cmd), addFormatFlag(cmd)
	cmd.Flags().BoolVar(&watch, "watch", false, "show it again every second, with rates, until interrupted")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		view := statusView{json: format.json(), channels: len(args) > 0}
		if watch {
			return view.watch(cmd.Context(), cmd.OutOrStdout(), gateway, args)
		}
		streams, err := gateway.streams(cmd.Context(), args...)
		if err != nil {
			return err
		}
		view.print(cmd.OutOrStdout(), streams)
		if slices.ContainsFunc(streams, func(s streamStatus) bool { return s.needsPerson() }) {
			return withExit(exitPartial, nil)
		}
		return nil
	}
	return cmd
}

type statusView struct {
	json, channels bool
	// While watching: the rows received by each stream at the last look.
	received map[string]uint64
	looked   time.Time
}

// watch outlasts a gateway that is restarting.
func (v *statusView) watch(ctx context.Context, w io.Writer, gateway *remote, names []string) error {
	const clearScreen = "\x1b[H\x1b[2J"
	redraw := isTerminal(w) && !v.json
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	v.received = map[string]uint64{}
	for {
		streams, err := gateway.streams(ctx, names...)
		var screen bytes.Buffer
		if redraw {
			screen.WriteString(clearScreen)
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && (v.looked.IsZero() || v.json):
			return err
		case err != nil:
			fmt.Fprintf(&screen, "%s  %v\n", time.Now().Format(time.TimeOnly), err)
		default:
			v.print(&screen, streams)
			v.looked = time.Now()
		}
		if _, err := screen.WriteTo(w); err != nil {
			return err
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}

func (v *statusView) print(w io.Writer, streams []streamStatus) {
	if v.json {
		for _, s := range streams {
			fmt.Fprintf(w, "%s\n", s.raw)
		}
		return
	}
	if len(streams) == 0 {
		fmt.Fprintln(w, "There are no streams yet. The first batch, or an entry in the configuration, makes one.")
		return
	}
	table := [][]any{{"STREAM", "STATE", "RECEIVED", "COMMITTED", "PENDING", "DEAD", "FILTERED", "DEDUPED", "DROPPED", "REFUSED", "OLDEST", "BUFFER"}}
	if v.received != nil {
		table[0] = append(table[0], "ROWS/S")
	}
	for _, s := range streams {
		table = append(table, v.row(s))
	}
	printColumns(w, table)
	for _, s := range streams {
		v.printDetails(w, s)
	}
}

func (v *statusView) row(s streamStatus) []any {
	r, oldest := s.Rows, "-"
	if s.OldestPendingSeconds > 0 {
		oldest = time.Duration(s.OldestPendingSeconds * float64(time.Second)).Round(100 * time.Millisecond).String()
	}
	row := []any{s.Name, s.State, r.Received, r.Committed, r.Pending, r.DeadLettered, r.Filtered, r.Deduplicated, r.Dropped,
		r.RefusedBySnowflake, oldest, fmt.Sprintf("%.1f MiB", float64(s.BufferBytes)/(1<<20))}
	if v.received == nil {
		return row
	}
	rate := "-"
	if before, known := v.received[s.Name]; known && r.Received >= before {
		rate = fmt.Sprintf("%.0f", float64(r.Received-before)/time.Since(v.looked).Seconds())
	}
	v.received[s.Name] = r.Received
	return append(row, rate)
}

func (v *statusView) printDetails(w io.Writer, s streamStatus) {
	if v.channels && len(s.Channels) > 0 {
		table := [][]any{{"CHANNEL", "STATE", "COMMITTED", "PENDING", "DOUBTFUL"}}
		for _, c := range s.Channels {
			table = append(table, []any{c.Name, c.State, c.Committed, c.Pending, c.Doubtful})
		}
		fmt.Fprintln(w)
		printColumns(w, table)
	}
	if v.channels && len(s.Kafka) > 0 {
		table := [][]any{{"TOPIC", "PARTITION", "STATE", "OFFSET", "LAG"}}
		for _, p := range s.Kafka {
			table = append(table, []any{p.Topic, p.Partition, p.State, p.Offset, p.Lag})
		}
		fmt.Fprintln(w)
		printColumns(w, table)
	}
	explained := s.Cause == ""
	for _, c := range s.Channels {
		if c.Cause != "" {
			printTrouble(w, fmt.Sprintf("%s: channel %s is %s", s.Name, c.Name, c.State), c.Cause, c.Remedy)
			explained = explained || c.Cause == s.Cause
		}
	}
	if !explained {
		printTrouble(w, s.Name+" is "+s.State, s.Cause, s.Remedy)
	}
	for _, alarm := range s.Alarms {
		fmt.Fprintf(w, "\n%s: alarm: %s\n", s.Name, printable(alarm))
	}
}

func printTrouble(w io.Writer, heading, cause, remedy string) {
	fmt.Fprintf(w, "\n%s\n  Cause:  %s\n", heading, printable(cause))
	if remedy != "" {
		fmt.Fprintf(w, "  Remedy: %s\n", printable(remedy))
	}
}

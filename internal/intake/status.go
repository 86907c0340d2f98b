package intake

import (
	"fmt"
	"slices"
	"strings"
)

// ProducerStatus is what a stream remembers of a producer. All of it is
// durable. A producer never heard of has zero sequences.
type ProducerStatus struct {
	LastSequence         uint64 `json:"last_sequence"`
	OffsetToken          string `json:"offset_token"`
	CommittedSequence    uint64 `json:"committed_sequence"`
	CommittedOffsetToken string `json:"committed_offset_token"`
	LogID                string `json:"log_id"`
	// RowsLost says that a repair gave up some of its rows, so that the committed mark stands still.
	RowsLost bool `json:"rows_lost,omitempty"`
}

// CodeRowsLost is that of the refusal which tells a sender that a repair gave up its rows.
const CodeRowsLost = "rows_lost"

// Rows accounts for every row a stream has taken: Received is the sum of the rest.
type Rows struct {
	Received           uint64 `json:"received"`
	Committed          uint64 `json:"committed"`
	Pending            uint64 `json:"pending"`
	DeadLettered       uint64 `json:"dead_lettered"`
	Filtered           uint64 `json:"filtered"`
	Deduplicated       uint64 `json:"deduplicated"`
	Dropped            uint64 `json:"dropped"`
	RefusedBySnowflake uint64 `json:"refused_by_snowflake"`
}

// Add adds the counts of another shard.
func (r *Rows) Add(o Rows) {
	r.Received += o.Received
	r.Committed += o.Committed
	r.Pending += o.Pending
	r.DeadLettered += o.DeadLettered
	r.Filtered += o.Filtered
	r.Deduplicated += o.Deduplicated
	r.Dropped += o.Dropped
	r.RefusedBySnowflake += o.RefusedBySnowflake
}

// States of a stream, from best to worst.
const (
	StateActive   = "active"   // taking and delivering rows
	StatePaused   = "paused"   // an operator holds intake, delivery or both
	StateWidening = "widening" // intake is held while a column changes type
	StateFull     = "full"     // at its share of the disk; intake resumes as rows commit
	StateBlocked  = "blocked"  // Snowflake refuses a channel; it is retried slowly
	StateHalted   = "halted"   // a channel waits for an operator's decision
	StateFailed   = "failed"   // the log cannot be written or read
)

// CheckRemedy is the remedy for a table that Snowflake refuses.
const CheckRemedy = "run `sluice check`, which prints the DDL or grant that is missing"

// CausePaused is the cause of a stream that an operator has paused.
const CausePaused = "an operator has paused the stream"

// States lists the states of a stream, from best to worst.
var States = []string{StateActive, StatePaused, StateWidening, StateFull, StateBlocked, StateHalted, StateFailed}

// StreamStatus is the one snapshot behind status, metrics and the console.
type StreamStatus struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// Cause and Remedy explain any state but active.
	Cause  string `json:"cause"`
	Remedy string `json:"remedy"`
	// Table and Schema are empty for a stream with routes. Tables lists every table
	// that a stream has rows for or names, in the order of their names.
	Table          string          `json:"table"`
	Tables         []TableStatus   `json:"tables"`
	Shards         int             `json:"shards"`
	IntakePaused   bool            `json:"intake_paused"`
	DeliveryPaused bool            `json:"delivery_paused"`
	Schema         []ColumnStatus  `json:"schema"`
	Channels       []ChannelStatus `json:"channels"`
	Rows           Rows            `json:"rows"`
	// Alarms are things an operator should know that do not stop the stream.
	Alarms []string `json:"alarms"`
	// Troubles says all that is wrong, with the worst first. Until Diagnose it has only what no other field shows.
	Troubles []Trouble `json:"troubles"`
	// Buffer is where the stream's logs are, and BufferBytes what they hold.
	Buffer      string `json:"buffer"`
	BufferBytes int64  `json:"buffer_bytes"`
	// OldestPendingSeconds is the age of the oldest uncommitted batch, or 0.
	OldestPendingSeconds float64 `json:"oldest_pending_seconds"`
	// Unverified says that the log holds rows whose table has not been described since they were
	// committed. If one of their columns went now, their values for it would be kept as dead letters.
	Unverified bool `json:"unverified"`
	// AcceptedBytes totals the uncompressed lines made for Snowflake.
	AcceptedBytes uint64 `json:"accepted_bytes"`
	// RescuedValues totals the values that were kept as dead letters because their column had gone.
	RescuedValues uint64 `json:"rescued_values"`
	Producers     int    `json:"producers"`
	// IdempotencyKeys is how many are remembered, and KeyWindowSeconds for how long every one
	// has been: limits.key_ttl, or less if some were forgotten to make room.
	IdempotencyKeys  int     `json:"idempotency_keys"`
	KeyWindowSeconds float64 `json:"key_window_seconds"`
	// Sources lists the sources that feed the stream, and Kafka the partitions of
	// those that read Kafka. The node that answers fills both in.
	Sources []SourceStatus    `json:"sources,omitempty"`
	Kafka   []PartitionStatus `json:"kafka,omitempty"`
}

// TableStatus is one of a stream's tables.
type TableStatus struct {
	Table string `json:"table"`
	State string `json:"state"`
	// Cause and Remedy explain any state but active.
	Cause  string         `json:"cause"`
	Remedy string         `json:"remedy"`
	Schema []ColumnStatus `json:"schema"`
	Rows   Rows           `json:"rows"`
}

func isWorse(state, than string) bool {
	return slices.Index(States, state) > slices.Index(States, than)
}

// Worsen sets the state, unless it is already as bad.
func (s *StreamStatus) Worsen(state, cause, remedy string) {
	if isWorse(state, s.State) {
		s.State, s.Cause, s.Remedy = state, cause, remedy
	}
}

// AddTable adds what is known of one table, given as the status of a stream that has no
// other. Its rows are not added to the stream's. With named, its troubles name the table.
func (s *StreamStatus) AddTable(t StreamStatus, named bool) {
	s.mergeTable(TableStatus{Table: t.Table, State: t.State, Cause: t.Cause, Remedy: t.Remedy, Schema: t.Schema, Rows: t.Rows})
	prefix := ""
	if named {
		prefix = tablePrefix(t.Table)
	}
	s.Worsen(t.State, prefix+t.Cause, t.Remedy)
	for _, alarm := range t.Alarms {
		s.Alarms = append(s.Alarms, prefix+alarm)
	}
	for _, trouble := range t.Troubles {
		trouble.Table = t.Table
		s.Troubles = append(s.Troubles, trouble)
	}
	s.Channels = append(s.Channels, t.Channels...)
}

func tablePrefix(table string) string { return "table " + table + ": " }

func (s *StreamStatus) mergeTable(o TableStatus) {
	i, found := slices.BinarySearchFunc(s.Tables, o.Table, func(t TableStatus, name string) int { return strings.Compare(t.Table, name) })
	if !found {
		s.Tables = slices.Insert(s.Tables, i, TableStatus{Table: o.Table, State: StateActive, Schema: []ColumnStatus{}})
	}
	t := &s.Tables[i]
	if isWorse(o.State, t.State) {
		t.State, t.Cause, t.Remedy = o.State, o.Cause, o.Remedy
	}
	if len(o.Schema) > len(t.Schema) {
		t.Schema = o.Schema
	}
	t.Rows.Add(o.Rows)
}

// Merge adds the status of other shards of the same stream.
func (s *StreamStatus) Merge(o StreamStatus) {
	s.Worsen(o.State, o.Cause, o.Remedy)
	s.IntakePaused = s.IntakePaused || o.IntakePaused
	s.DeliveryPaused = s.DeliveryPaused || o.DeliveryPaused
	if len(o.Schema) > len(s.Schema) {
		s.Schema = o.Schema
	}
	s.Channels = append(s.Channels, o.Channels...)
	slices.SortStableFunc(s.Channels, func(a, b ChannelStatus) int { return a.Shard - b.Shard })
	s.Troubles = append(s.Troubles, o.Troubles...)
	s.BufferBytes += o.BufferBytes
	s.OldestPendingSeconds = max(s.OldestPendingSeconds, o.OldestPendingSeconds)
	s.Unverified = s.Unverified || o.Unverified
	s.AcceptedBytes += o.AcceptedBytes
	s.RescuedValues += o.RescuedValues
	s.Producers += o.Producers
	s.IdempotencyKeys += o.IdempotencyKeys
	if s.KeyWindowSeconds == 0 || o.KeyWindowSeconds > 0 && o.KeyWindowSeconds < s.KeyWindowSeconds {
		s.KeyWindowSeconds = o.KeyWindowSeconds
	}

	// The alarm about refused rows holds a count, so the two give way to one for their sum.
	ours, theirs := s.refusedAlarm(), o.refusedAlarm()
	s.Alarms = slices.DeleteFunc(s.Alarms, func(alarm string) bool { return alarm == ours })
	for _, alarm := range o.Alarms {
		if alarm != theirs && !slices.Contains(s.Alarms, alarm) {
			s.Alarms = append(s.Alarms, alarm)
		}
	}
	s.Rows.Add(o.Rows)
	for _, t := range o.Tables {
		s.mergeTable(t)
	}
	if s.Rows.RefusedBySnowflake > 0 {
		s.Alarms = append(s.Alarms, s.refusedAlarm())
	}
}

func (s *StreamStatus) refusedAlarm() string {
	table := s.Table
	for _, t := range s.Tables {
		if t.Rows.RefusedBySnowflake > 0 {
			table = t.Table
		}
	}
	return fmt.Sprintf("Snowflake refused %d rows that were accepted here; see SELECT * FROM ERROR_TABLE(%s)", s.Rows.RefusedBySnowflake, table)
}

// States of a source.
const (
	SourceRunning = "running"
	SourcePaused  = "paused"  // it, or a partition of it, cannot go on and is being retried
	SourceStandby = "standby" // another node of the cluster runs it
)

// SourceStatus is one source, of any kind, that feeds a stream.
type SourceStatus struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	State  string `json:"state"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy"`
	// Lag is what the source has yet to store, in its kind's unit, or -1 if that is not known.
	Lag int64 `json:"lag"`
	// A source that mirrors a database gives the WAL that the server keeps for it, and its tables.
	RetainedBytes int64           `json:"retained_bytes,omitempty"`
	Tables        []MirroredTable `json:"tables,omitempty"`
}

// PartitionStatus is one Kafka partition that feeds a stream. An offset that is
// not known is -1.
type PartitionStatus struct {
	Source    string `json:"source"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Producer  string `json:"producer"`
	State     string `json:"state"` // starting, reading or paused
	Cause     string `json:"cause"`
	Remedy    string `json:"remedy"`
	// Offset follows the last durable record, and CommittedOffset the last that
	// Snowflake has. Lag is what lies between Offset and EndOffset.
	Offset          int64 `json:"offset"`
	CommittedOffset int64 `json:"committed_offset"`
	EndOffset       int64 `json:"end_offset"`
	Lag             int64 `json:"lag"`
	// Lost counts the offsets that Kafka deleted before they were read.
	Lost int64 `json:"lost"`
}

// ColumnStatus is one column of a stream's table.
type ColumnStatus struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Nullable bool   `json:"nullable"`
	Default  string `json:"default"`
	Inferred bool   `json:"inferred"`
}

// ChannelStatus is one Snowpipe Streaming channel of a stream.
type ChannelStatus struct {
	Name  string `json:"name"`
	Shard int    `json:"shard"`
	// LogID identifies the shard's log. The ids of its rows and letters begin with its first eight digits.
	LogID string `json:"log_id"`
	// Table is the one that it fills, unless DeadLetters marks it as a channel into the dead-letter table.
	Table       string `json:"table"`
	DeadLetters bool   `json:"dead_letters"`
	State       string `json:"state"`
	Cause       string `json:"cause"`
	Remedy      string `json:"remedy"`
	// Mode is rows or files, and ModeReason says why.
	Mode       string `json:"mode"`
	ModeReason string `json:"mode_reason"`
	Committed  uint64 `json:"committed"`
	Pending    uint64 `json:"pending"`
	// Doubtful counts the pending rows of a halted channel that may be in the table.
	Doubtful uint64 `json:"doubtful"`
	// Since the channel was started: the uncompressed bytes that Snowflake took,
	// resent ones included, and the calls that it throttled or that failed.
	SentBytes int64 `json:"sent_bytes"`
	Throttled int64 `json:"throttled"`
	Errors    int64 `json:"errors"`
	// LoadedBytes is the part of SentBytes that went as files.
	LoadedBytes int64 `json:"loaded_bytes"`
}

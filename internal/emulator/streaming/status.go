package streaming

import (
	"cmp"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/emulator/store"
)

func (c *call) readChannelNames() error {
	var request struct {
		Names []string `json:"channel_names"`
	}
	if err := c.body.decodeJSON(&request); err != nil {
		return err
	}
	if c.namesSent = request.Names; len(c.namesSent) == 0 {
		return badRequest("channel_names must list at least one channel.")
	}
	return nil
}

func (c *call) status(p *pipe) answer {
	statuses := object{}
	for _, sent := range c.namesSent {
		ch := p.lock(strings.ToUpper(sent))
		if ch == nil {
			continue
		}
		if ch.tamper(Status); ch.exists {
			key := ch.name
			if ch.suffers(KeysAsSent, Status) {
				key = sent
			}
			statuses[key] = ch.status(Status)
		}
		ch.mu.Unlock()
	}
	return jsonAnswer(http.StatusOK, object{"channel_statuses": statuses})
}

// status returns the channel status object for an open or a status call.
func (ch *channel) status(kind Call) object {
	state := ch.shownState(kind)
	fields := object{
		"channel_status_code":                 cmp.Or(ch.failure, codeHealthy),
		"last_committed_offset_token":         nullIfEmpty(state.OffsetToken),
		"created_on_ms":                       state.CreatedOn.UnixMilli(),
		"database_name":                       ch.pipe.Name.Database,
		"schema_name":                         ch.pipe.Name.Schema,
		"pipe_name":                           ch.pipe.Name.Object,
		"channel_name":                        ch.name,
		"rows_inserted":                       state.RowsInserted,
		"rows_parsed":                         state.RowsParsed,
		"rows_error_count":                    state.RowErrors,
		"last_error_offset_upper_bound":       nullIfEmpty(state.LastErrorOffset),
		"last_error_message":                  nullIfEmpty(state.LastErrorMessage),
		"last_error_timestamp":                nil,
		"snowflake_avg_processing_latency_ms": ch.server.cfg.CommitDelay.Milliseconds(),
	}
	if !state.LastErrorAt.IsZero() {
		fields["last_error_timestamp"] = state.LastErrorAt.UnixMilli()
		if ch.suffers(TimestampAsString, kind) {
			fields["last_error_timestamp"] = state.LastErrorAt.UTC().Format(time.RFC3339Nano)
		}
	}
	ch.applyDialects(fields, kind)
	return fields
}

// shownState is the state that an answer reports, which may be behind the truth.
func (ch *channel) shownState(kind Call) store.Channel {
	switch {
	case ch.previous.RowsParsed == ch.state.RowsParsed:
	case ch.suffers(StaleStatus, kind):
		return ch.previous
	case ch.suffers(LaggingCounters, kind):
		lagging := ch.previous
		lagging.OffsetToken = ch.state.OffsetToken
		return lagging
	}
	return ch.state
}

// applyDialects rewords a status object without changing what it means.
func (ch *channel) applyDialects(fields object, kind Call) {
	if ch.failure == "" {
		if h, ok := ch.hit(StatusActive, kind); ok {
			fields["channel_status_code"] = cmp.Or(h.Code, "ACTIVE")
		}
	}
	if ch.suffers(RowsErrorsField, kind) {
		fields["rows_errors"] = fields["rows_error_count"]
		delete(fields, "rows_error_count")
	}
	if ch.suffers(NoCreatedOn, kind) {
		delete(fields, "created_on_ms")
	}
	if ch.suffers(NullFields, kind) {
		for name, value := range fields {
			if dispensable(name, value) {
				fields[name] = nil
			}
		}
	}
	if ch.suffers(AbsentFields, kind) {
		maps.DeleteFunc(fields, dispensable)
	}
	if ch.suffers(UnknownFields, kind) {
		fields["status_code"], fields["added_later"] = 0, object{"n": 1}
	}
}

// dispensable reports whether a client learns nothing from a field that it needs.
func dispensable(name string, value any) bool {
	return value == nil || value == int64(0) || strings.HasSuffix(name, "_name") || strings.HasSuffix(name, "_latency_ms")
}

func nullIfEmpty(s string) any {
	if s == "" {
		return nil
	}
	return s
}

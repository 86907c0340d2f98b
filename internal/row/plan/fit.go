package plan

import (
	"encoding/base64"

	"github.com/sluice/sluice/internal/row/cast"
	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/schema"
)

// nullText is the text that Snowflake's streaming path stores as NULL.
const nullText = `\N`

var (
	faultReadOnly = &format.Fault{Code: CodeReadOnly, Message: "Snowflake computes this column; leave it out"}
	faultNullText = &format.Fault{Code: cast.CodeInexact, Message: `is a backslash and an N, which Snowflake streams as NULL; ` +
		`send null if that is meant, change the text in a transform, or load it with send --bulk`}
)

// fit appends the row's values to r.lines, each after its column's lead, and notes in r.wants the changes
// that the table needs for them. The line is good only if there is no fault and no want.
func (r *Runner) fit(row *format.Row) *format.Fault {
	b := &r.binding
	if !b.serves(row) {
		b.bind(r.plan, row)
	}
	if b.fault != nil {
		return b.fault
	}
	r.caster.Arena.Reset()
	r.key.reset(r.plan.keyParts)
	r.wants = r.wants[:0]
	start := len(r.lines)
	var fault *format.Fault
	if r.lines, fault = r.fitColumns(r.lines, b.pairs, row.Fields); fault != nil {
		return fault
	}
	for _, claim := range b.claims {
		r.wants = append(r.wants, want{column: claim.column, claims: true, field: row.Fields[claim.field]})
	}
	if len(b.newFields) > 0 || len(r.plan.awaited) > 0 || r.plan.keepIn != noColumn {
		if fault := r.fitNewFields(row.Fields); fault != nil {
			return fault
		}
	}
	if size, limit := len(r.lines)-start+1, r.plan.options.Format.MaxRowBytes; size > limit {
		return format.TooLarge(size, limit)
	}
	return nil
}

// fitColumns writes each value that its column's shortcut takes, and leaves the others to fitValue. A shortcut must
// write what fitValue would, or another spelling of the same value.
func (r *Runner) fitColumns(line []byte, pairs []pair, fields []format.Field) (_ []byte, fault *format.Fault) {
	for _, pair := range pairs {
		c, field := pair.column, &fields[pair.field]
		v := &field.Value
		switch c.shortcut {
		case textShortcut:
			if v.Type == format.String && len(v.Data) <= c.maxLength {
				if v.Plain {
					line = append(append(append(c.appendLead(line), '"'), v.Data...), '"')
					continue
				}
				if string(v.Data) != nullText {
					line = format.AppendString(c.appendLead(line), v.Data)
					continue
				}
			}
		case numberShortcut:
			if (v.Type == format.Number || v.IsPlainNumeral()) && cast.PlainFits(v.Data, c.Type.Precision, c.Type.Scale) {
				line = append(c.appendLead(line), v.Data...)
				continue
			}
		case timeShortcut:
			if v.Plain && c.asSpelled>>v.Type&1 == 1 {
				line = append(append(append(c.appendLead(line), '"'), v.Data...), '"')
				continue
			}
			if v.Type == format.String && r.takesISO(c, field) {
				if iso, ok := cast.AppendISO(append(c.appendLead(line), '"'), v.Data, c.Type.Kind, c.Type.Scale); ok {
					line = append(iso, '"')
					continue
				}
			}
		case boolShortcut:
			if v.Type == format.Bool || v.Untyped() && (string(v.Data) == "true" || string(v.Data) == "false") {
				line = append(c.appendLead(line), v.Data...)
				continue
			}
		case nestedShortcut:
			if v.Plain && (v.Type == format.Object || v.Type == format.Array) {
				line = append(c.appendLead(line), v.Data...)
				continue
			}
			if v.Type == format.String && !c.Widenable() && string(v.Data) != nullText {
				line = format.AppendString(c.appendLead(line), v.Data)
				continue
			}
		}
		if line, fault = r.fitValue(line, c, field); fault != nil {
			return line, &format.Fault{Field: c.Name, Code: fault.Code, Message: fault.Message}
		}
	}
	return line, nil
}

// takesISO reports whether the column's shortcut takes a field's text where cast.AppendISO does.
func (r *Runner) takesISO(c *column, field *format.Field) bool {
	return c.shortcut == timeShortcut && r.plan.settings.Layout == nil && !c.retypedBy(field)
}

// appendLead appends c.lead. Copying a fixed number of bytes takes no call.
func (c *column) appendLead(line []byte) []byte {
	n := len(line)
	if len(c.lead) > len(c.paddedLead) || cap(line)-n < len(c.paddedLead) {
		return append(line, c.lead...)
	}
	*(*[paddedLeadBytes]byte)(line[n : n+paddedLeadBytes]) = c.paddedLead
	return line[:n+len(c.lead)]
}

// typesAsSpelled has a bit for each format.Type of which a date or timestamp column holds every checked value, just as
// it is spelled.
func (c *column) typesAsSpelled() (types uint16) {
	own := cast.TemporalType(c.Type.Kind)
	if c.Type.Scale != schema.MaxTimeScale && own != format.Date {
		return 0
	}
	if own == format.TimestampTZ && !c.rounds && !c.Widenable() {
		types = 1 << format.TimestampLTZ
	}
	return types | 1<<own
}

// fitValue takes the whole way for one value: null, cast, rule, key.
func (r *Runner) fitValue(line []byte, c *column, field *format.Field) ([]byte, *format.Fault) {
	sent := field.Value
	if sent.Type == format.Null {
		// Leaving the key out is the only way to get SQL NULL in a VARIANT, but it would bring in a default.
		if (c.Default != "" || sent.IsVariantNull() && c.Type.Kind == schema.Variant) && c.role == fromRow {
			line = append(append(line, c.lead...), "null"...)
		}
		return line, c.missing
	}
	if c.role == fromSnowflake {
		if r.plan.options.OnNewField == Ignore {
			return line, nil
		}
		return line, faultReadOnly
	}
	var v format.Value
	var fault *format.Fault
	if c.Widenable() {
		v, fault = r.castOrWiden(c, field)
	} else {
		v, fault = r.cast(c, sent)
	}
	if fault == nil && c.rule != nil {
		fault = c.rule.check(v, r)
	}
	if fault != nil {
		return line, fault
	}
	if c.key != 0 {
		r.key.set(c, sent, v, &r.caster)
	}
	line = append(line, c.lead...)
	if v.Type == format.Binary && c.Type.Kind == schema.Binary && r.plan.options.BinaryOutput == "base64" {
		return append(base64.StdEncoding.AppendEncode(append(line, '"'), v.Data), '"'), nil
	}
	return format.AppendJSON(line, v), nil
}

// cast gives v the column's present type.
func (r *Runner) cast(c *column, v format.Value) (format.Value, *format.Fault) {
	var stored format.Value
	var fault *format.Fault
	if c.rounds {
		stored, fault = r.caster.To(v, c.Type)
	} else {
		stored, fault = r.caster.Exact(v, c.Type, format.NoOrder)
	}
	switch {
	case fault == cast.ErrOrderUnknown:
		return r.caster.Exact(v, c.Type, r.dateOrder(c))
	case fault != nil || v.Type != format.String:
	case stored.Type >= format.Date && (c.rounds || r.plan.settings.Layout != nil):
		r.ambiguous = r.ambiguous || cast.ReadsBothWays(v.Data)
	case stored.Type == format.String && string(stored.Data) == nullText && !c.rounds && !r.plan.options.KeepsNullText:
		return format.Value{}, faultNullText
	}
	return stored, fault
}

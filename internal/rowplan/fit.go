package rowplan

import (
	"encoding/base64"

	"github.com/sluice/sluice/internal/cast"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/schema"
)

var faultReadOnly = &format.Fault{Code: CodeReadOnly, Message: "Snowflake computes this column; leave it out"}

// fit appends the row's values to r.lines, each after its column's lead, and notes in r.wants the changes
// that the table needs for them. The line is good only if there is no fault and no want.
func (r *Runner) fit(row *format.Row) *format.Fault {
	b := &r.binding
	if row.Shape == 0 || row.Shape != b.shape {
		b.bind(r.plan, row)
	}
	if b.fault != nil {
		return b.fault
	}
	r.caster.Arena.Reset()
	r.key.reset(r.plan.keyParts)
	r.wants = r.wants[:0]
	start := len(r.lines)
	if fault := r.fitColumns(row.Fields); fault != nil {
		return fault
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

func (r *Runner) fitColumns(fields []format.Field) (fault *format.Fault) {
	line := r.lines
	for _, pair := range r.binding.pairs {
		c, v := pair.column, &fields[pair.field].Value
		switch c.shortcut {
		case textShortcut:
			if v.Type == format.String && len(v.Data) <= c.maxLength {
				if line = append(line, c.lead...); v.Plain {
					line = append(append(append(line, '"'), v.Data...), '"')
				} else {
					line = format.AppendString(line, v.Data)
				}
				continue
			}
		case numberShortcut:
			if v.Type == format.Number && cast.PlainFits(v.Data, c.Type.Precision, c.Type.Scale) {
				line = append(append(line, c.lead...), v.Data...)
				continue
			}
		case timeShortcut:
			if v.Plain && v.Type == cast.TemporalType(c.Type.Kind) && (c.Type.Scale == schema.MaxTimeScale || v.Type == format.Date) {
				line = append(append(append(append(line, c.lead...), '"'), v.Data...), '"')
				continue
			}
			if v.Type == format.String && r.plan.settings.Layout == nil {
				if iso, ok := cast.AppendISO(append(append(line, c.lead...), '"'), v.Data, c.Type.Kind, c.Type.Scale); ok {
					line = append(iso, '"')
					continue
				}
			}
		case boolShortcut:
			if v.Type == format.Bool {
				line = append(append(line, c.lead...), v.Data...)
				continue
			}
		case nestedShortcut:
			if v.Type == format.Object || v.Type == format.Array {
				line = append(append(line, c.lead...), v.Data...)
				continue
			}
		}
		if line, fault = r.fitValue(line, c, *v); fault != nil {
			fault = &format.Fault{Field: c.Name, Code: fault.Code, Message: fault.Message}
			break
		}
	}
	r.lines = line
	return fault
}

// fitValue takes the whole way for one value: null, cast, rule, key.
func (r *Runner) fitValue(line []byte, c *column, sent format.Value) ([]byte, *format.Fault) {
	if sent.Type == format.Null {
		// Leaving the key out is the only way to get SQL NULL in a VARIANT, but it would bring in a default.
		if c.Default != "" && c.role == fromRow {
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
	if c.Inferred {
		v, fault = r.fitInferred(c, sent)
	} else {
		v, fault = r.caster.To(sent, c.Type)
	}
	if fault == nil && c.rule != nil {
		fault = c.rule.check(v, r)
	}
	if fault != nil {
		return line, fault
	}
	if v.Type >= format.Date && sent.Type == format.String && cast.ReadsBothWays(sent.Data) {
		r.ambiguous = true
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

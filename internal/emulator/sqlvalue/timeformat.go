package sqlvalue

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// TimeFormat is a compiled date and time format model, such as YYYY-MM-DD HH24:MI.
type TimeFormat []formatPart

// formatPart is an element such as HH24, or else literal text.
type formatPart struct{ element, literal string }

// elements lists longer names before their prefixes.
var elements = strings.Fields("YYYY YY MMMM MON MM DD DY HH24 HH12 HH MI SS AM PM FF0 FF1 FF2 FF3 FF4 FF5 FF6 FF7 FF8 FF9 FF TZH:TZM TZHTZM TZH")

// CompileTimeFormat reads a format model. Whatever is not an element, and
// anything in double quotes, is literal.
func CompileTimeFormat(model string) TimeFormat {
	var f TimeFormat
	for model != "" {
		part, size := formatPart{literal: model[:1]}, 1
		if end := strings.IndexByte(model[1:], '"'); model[0] == '"' && end >= 0 {
			part, size = formatPart{literal: model[1 : end+1]}, end+2
		}
		for _, e := range elements {
			if hasPrefixFold(model, e) {
				part, size = formatPart{element: e}, len(e)
				break
			}
		}
		f, model = append(f, part), model[size:]
	}
	return f
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}

var goLayouts = map[string]string{
	"YYYY": "2006", "YY": "06", "MMMM": "January", "MON": "Jan", "MM": "01", "DD": "02", "DY": "Mon",
	"HH24": "15", "HH": "15", "HH12": "03", "MI": "04", "SS": "05", "AM": "PM", "PM": "PM",
	"TZH:TZM": "-07:00", "TZHTZM": "-0700", "TZH": "-07",
}

// Format writes t in this format.
func (f TimeFormat) Format(t time.Time) string {
	var out []byte
	for _, p := range f {
		if digits, ok := strings.CutPrefix(p.element, "FF"); ok {
			n := maxTimeScale
			if digits != "" {
				n = int(digits[0] - '0')
			}
			out = append(out, fmt.Sprintf("%09d", t.Nanosecond())[:n]...)
		} else {
			out = append(t.AppendFormat(out, goLayouts[p.element]), p.literal...)
		}
	}
	return string(out)
}

// Parse reads s in this format. A value with no offset is in zone.
func (f TimeFormat) Parse(s string, zone *time.Location) (time.Time, bool) {
	r := newTimeReader(s, zone)
	return r.finish(r.format(f))
}

// timeReader consumes text and gathers the fields that it finds.
type timeReader struct {
	rest                                         string
	year, month, day, hour, minute, second, nano int
	meridiem                                     byte // 'A', 'P' or 0
	zone                                         *time.Location
}

func newTimeReader(s string, zone *time.Location) timeReader {
	return timeReader{rest: strings.TrimSpace(s), year: 1970, month: 1, day: 1, zone: zone}
}

func (r *timeReader) format(f TimeFormat) bool {
	for _, p := range f {
		switch {
		case p.literal == " ":
			r.spaces()
		case p.element == "" && !r.literal(p.literal), p.element != "" && !r.element(p.element):
			return false
		}
	}
	return true
}

func (r *timeReader) element(name string) bool {
	switch name {
	case "YYYY":
		return r.number(&r.year, 4, 4)
	case "YY":
		ok := r.number(&r.year, 2, 2)
		r.year = 1970 + (r.year+30)%100
		return ok
	case "MM":
		return r.number(&r.month, 1, 2)
	case "MON", "MMMM":
		for r.month = 1; r.month <= 12; r.month++ {
			if name := time.Month(r.month).String(); r.literal(name) || r.literal(name[:3]) {
				return true
			}
		}
		return false
	case "DD":
		return r.number(&r.day, 1, 2)
	case "DY":
		for day := range time.Weekday(7) {
			if r.literal(day.String()[:3]) {
				return true
			}
		}
		return false
	case "HH24", "HH12", "HH":
		return r.number(&r.hour, 1, 2)
	case "MI":
		return r.number(&r.minute, 1, 2)
	case "SS":
		return r.number(&r.second, 1, 2)
	case "AM", "PM":
		return r.halfOfDay()
	case "TZH:TZM", "TZHTZM", "TZH":
		return r.offset()
	}
	return r.fraction()
}

func (r *timeReader) spaces() { r.rest = strings.TrimLeft(r.rest, " ") }

func (r *timeReader) literal(s string) bool {
	ok := hasPrefixFold(r.rest, s)
	if ok {
		r.rest = r.rest[len(s):]
	}
	return ok
}

func (r *timeReader) number(field *int, least, most int) bool {
	n, size := 0, 0
	for ; size < min(most, len(r.rest)) && isDigits(r.rest[size:size+1]); size++ {
		n = n*10 + int(r.rest[size]-'0')
	}
	if size >= least {
		*field, r.rest = n, r.rest[size:]
	}
	return size >= least
}

func (r *timeReader) fraction() bool {
	before := len(r.rest)
	ok := r.number(&r.nano, 1, maxTimeScale)
	for range maxTimeScale - (before - len(r.rest)) {
		r.nano *= 10
	}
	return ok
}

func (r *timeReader) halfOfDay() bool {
	if r.literal("AM") {
		r.meridiem = 'A'
	} else if r.literal("PM") {
		r.meridiem = 'P'
	}
	return r.meridiem != 0
}

func (r *timeReader) offset() bool {
	if r.literal("Z") {
		r.zone = time.UTC
		return true
	}
	sign, hours, minutes := 1, 0, 0
	if r.literal("-") {
		sign = -1
	} else if !r.literal("+") {
		return false
	}
	if !r.number(&hours, 1, 2) {
		return false
	}
	if colon := r.literal(":"); !r.number(&minutes, 2, 2) && colon {
		return false
	}
	r.zone = time.FixedZone("", sign*(hours*60+minutes)*60)
	return hours < 24 && minutes < 60
}

// clock reads HH[:MI[:SS[.FF]]] [AM|PM] [offset].
func (r *timeReader) clock() bool {
	ok := r.number(&r.hour, 1, 2) &&
		(!r.literal(":") || r.number(&r.minute, 1, 2) &&
			(!r.literal(":") || r.number(&r.second, 1, 2) && (!r.literal(".") || r.fraction())))
	r.spaces()
	r.halfOfDay()
	r.spaces()
	return ok && (r.rest == "" || r.offset())
}

func (r *timeReader) finish(ok bool) (time.Time, bool) {
	if r.meridiem != 0 {
		ok = ok && r.hour <= 12
		if r.hour %= 12; r.meridiem == 'P' {
			r.hour += 12
		}
	}
	if !ok || r.rest != "" || r.month < 1 || r.month > 12 || r.day < 1 || r.day > DaysIn(r.year, time.Month(r.month)) ||
		r.hour > 23 || r.minute > 59 || r.second > 59 {
		return time.Time{}, false
	}
	return time.Date(r.year, time.Month(r.month), r.day, r.hour, r.minute, r.second, r.nano, r.zone), true
}

// DaysIn returns the length of a month.
func DaysIn(year int, month time.Month) int {
	return time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
}

var (
	autoDates = []TimeFormat{
		CompileTimeFormat("YYYY-MM-DD"), CompileTimeFormat("DD-MON-YYYY"),
		CompileTimeFormat("MM/DD/YYYY"), CompileTimeFormat("DY, DD MON YYYY"),
	}
	unixDate = CompileTimeFormat("DY MON DD HH24:MI:SS TZHTZM YYYY")
)

// parseAuto reads the forms that Snowflake detects by itself.
func parseAuto(s string, kind Kind, zone *time.Location) (time.Time, bool) {
	for _, date := range autoDates {
		if r := newTimeReader(s, zone); r.format(date) {
			if r.rest == "" {
				return r.finish(kind != Time)
			}
			separated := r.literal("T") || r.literal(" ")
			return r.finish(separated && r.clock())
		}
	}
	if n, err := strconv.ParseInt(strings.TrimSpace(s), 10, 64); err == nil {
		return epochOfAnyUnit(n), true
	}
	if r := newTimeReader(s, zone); kind == Time {
		return r.finish(strings.Contains(s, ":") && r.clock())
	}
	return unixDate.Parse(s, zone)
}

// epochOfAnyUnit takes n in the largest unit that puts it within 1,000 years of 1970.
func epochOfAnyUnit(n int64) time.Time {
	const millennium = 31536000000
	perSecond := int64(1)
	for perSecond < 1e9 && (n/perSecond >= millennium || n/perSecond <= -millennium) {
		perSecond *= 1000
	}
	return time.Unix(n/perSecond, n%perSecond*(1e9/perSecond)).UTC()
}

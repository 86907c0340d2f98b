package sqlfunc

import (
	"strings"
	"time"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
)

const day = 24 * time.Hour

// part is a date or time part. A unit has a length in months or a duration.
type part struct {
	months   int
	duration time.Duration
	extract  func(time.Time) int
}

var parts = func() map[string]part {
	byName := map[string]part{}
	for names, p := range map[string]part{
		"YEAR Y YY YYY YYYY YR YEARS YRS":                         {months: 12, extract: time.Time.Year},
		"QUARTER Q QTR QTRS QUARTERS":                             {months: 3, extract: func(t time.Time) int { return (int(t.Month()) + 2) / 3 }},
		"MONTH MM MON MONS MONTHS":                                {months: 1, extract: func(t time.Time) int { return int(t.Month()) }},
		"WEEK W WK WEEKS WEEKOFYEAR WOY WY":                       {duration: 7 * day, extract: isoWeek},
		"DAY D DD DAYS DAYOFMONTH":                                {duration: day, extract: time.Time.Day},
		"HOUR H HH HR HOURS HRS":                                  {duration: time.Hour, extract: time.Time.Hour},
		"MINUTE M MI MIN MINUTES MINS":                            {duration: time.Minute, extract: time.Time.Minute},
		"SECOND S SEC SECONDS SECS":                               {duration: time.Second, extract: time.Time.Second},
		"MILLISECOND MS MSEC MILLISECONDS":                        {duration: time.Millisecond},
		"MICROSECOND US USEC MICROSECONDS":                        {duration: time.Microsecond},
		"NANOSECOND NS NSEC NANOSEC NSECOND NANOSECONDS NANOSECS": {duration: time.Nanosecond, extract: time.Time.Nanosecond},
		"DAYOFWEEK WEEKDAY DOW DW":                                {extract: func(t time.Time) int { return int(t.Weekday()) }},
		"DAYOFWEEKISO DAYOFWEEK_ISO WEEKDAY_ISO DOW_ISO DW_ISO":   {extract: func(t time.Time) int { return sinceMonday(t) + 1 }},
		"DAYOFYEAR YEARDAY DOY DY":                                {extract: time.Time.YearDay},
		"WEEKISO WEEK_ISO WEEKOFYEARISO WEEKOFYEAR_ISO":           {extract: isoWeek},
		"YEAROFWEEK YEAROFWEEKISO":                                {extract: func(t time.Time) int { y, _ := t.ISOWeek(); return y }},
		"EPOCH_SECOND EPOCH EPOCH_SECONDS":                        {extract: func(t time.Time) int { return int(t.Unix()) }},
		"EPOCH_MILLISECOND EPOCH_MILLISECONDS":                    {extract: func(t time.Time) int { return int(t.UnixMilli()) }},
		"EPOCH_MICROSECOND EPOCH_MICROSECONDS":                    {extract: func(t time.Time) int { return int(t.UnixMicro()) }},
		"EPOCH_NANOSECOND EPOCH_NANOSECONDS":                      {},
		"TIMEZONE_HOUR TZH":                                       {extract: func(t time.Time) int { _, s := t.Zone(); return s / 3600 }},
		"TIMEZONE_MINUTE TZM":                                     {extract: func(t time.Time) int { _, s := t.Zone(); return s / 60 % 60 }},
	} {
		for name := range strings.FieldsSeq(names) {
			byName[name] = p
		}
	}
	return byName
}()

func isoWeek(t time.Time) int     { _, week := t.ISOWeek(); return week }
func sinceMonday(t time.Time) int { return (int(t.Weekday()) + 6) % 7 }

func (p part) isUnit() bool { return p.months > 0 || p.duration > 0 }

// onCalendar reports whether the unit goes by the wall clock, not by elapsed time.
func (p part) onCalendar() bool { return p.months > 0 || p.duration >= day }

func (a values) part(i int) part { return parts[strings.ToUpper(a.text(i))] }

// UnitDuration returns the length of a unit, if it has a fixed one.
func UnitDuration(unit string) (time.Duration, bool) {
	d := parts[strings.ToUpper(unit)].duration
	return d, d > 0
}

func init() {
	define("DATEADD TIMEADD TIMESTAMPADD", "pid", dateAddType, func(c *Call, a values) (any, error) {
		return add(c, a.part(0), a.int(1), a.time(2))
	})
	define("DATEDIFF TIMEDIFF TIMESTAMPDIFF", "pdd", dateDiffType, dateDiff)
	define("DATE_TRUNC", "pd", unitType(0, 1), func(_ *Call, a values) (any, error) { return truncate(a.part(0), a.time(1)), nil })
	define("TIME_SLICE", "dit|t", unitType(2, 0), timeSlice)
	define("DATE_PART EXTRACT", "pd", datePartType, func(_ *Call, a values) (any, error) {
		if p := a.part(0); p.extract != nil {
			return p.extract(a.time(1)), nil
		}
		return val.Decimal{Coef: val.EpochSeconds(a.time(1)).Coef}, nil
	})
	define("YEAR QUARTER MONTH WEEK WEEKOFYEAR WEEKISO DAY DAYOFMONTH DAYOFWEEK DAYOFWEEKISO DAYOFYEAR YEAROFWEEK YEAROFWEEKISO HOUR MINUTE SECOND",
		"d", integer, func(c *Call, a values) (any, error) { return parts[c.Name].extract(a.time(0)), nil })
	textual("DAYNAME", "d", func(a values) string { return a.time(0).Format("Mon") })
	textual("MONTHNAME", "d", func(a values) string { return a.time(0).Format("Jan") })
	define("LAST_DAY", "d|p", date, lastDay)
	define("ADD_MONTHS", "di", sameType, func(c *Call, a values) (any, error) {
		if t := a.time(0); t.Day() == val.DaysIn(t.Year(), t.Month()) {
			next, err := add(c, parts["MONTH"], a.int(1), t)
			return next.AddDate(0, 0, val.DaysIn(next.Year(), next.Month())-next.Day()), err
		}
		return add(c, parts["MONTH"], a.int(1), a.time(0))
	})
	define("CONVERT_TIMEZONE", "td", returns(val.TZ.Type()), convertTimezone)
	define("$CONVERT_BETWEEN_ZONES", "ttd", returns(val.NTZ.Type()), convertTimezone)
	define("DATE_FROM_PARTS DATEFROMPARTS", "iii", date, func(_ *Call, a values) (any, error) { return fromParts(a), nil })
	define("TIME_FROM_PARTS TIMEFROMPARTS", "iii|i", returns(val.Time.Type()), func(_ *Call, a values) (any, error) {
		return fromParts(append(values{val.Int(1970), val.Int(1), val.Int(1)}, a...)), nil
	})
	define("TIMESTAMP_FROM_PARTS TIMESTAMP_NTZ_FROM_PARTS", "iiiiii|i", returns(val.NTZ.Type()), func(_ *Call, a values) (any, error) {
		return fromParts(a), nil
	})
}

func badPart(name any) error {
	return sqlerr.ArgumentTypes.Compilef("['%v'] is not a valid date/time component for this function and type.", name)
}

// unitType checks that one argument is a unit that suits another, and gives the other's type.
func unitType(unit, subject int) resultFunc {
	return func(args []val.Typed) (val.Type, error) {
		name, _ := args[unit].Value.(string)
		if p := parts[strings.ToUpper(name)]; !p.isUnit() || p.onCalendar() && args[subject].Type.Kind == val.Time {
			return val.Type{}, badPart(name)
		}
		return args[subject].Type.Kind.Type(), nil
	}
}

func dateAddType(args []val.Typed) (val.Type, error) {
	t, err := unitType(0, 2)(args)
	if err == nil && t.Kind == val.Date && !(values{args[0].Value}).part(0).onCalendar() {
		t = val.NTZ.Type()
	}
	return t, err
}

func dateDiffType(args []val.Typed) (val.Type, error) {
	_, err := unitType(0, 1)(args)
	return val.Number.Type(), err
}

func datePartType(args []val.Typed) (val.Type, error) {
	name, _ := args[0].Value.(string)
	p, ok := parts[strings.ToUpper(name)]
	if kind := args[1].Type.Kind; !ok || p.isUnit() && (p.extract == nil || kind == val.Time && p.onCalendar() || kind == val.Date && !p.onCalendar()) {
		return val.Type{}, badPart(name)
	}
	return val.Number.Type(), nil
}

func add(c *Call, p part, n int, t time.Time) (time.Time, error) {
	const maxSeconds = 1e13
	if seconds := float64(n) * (p.duration.Seconds() + float64(p.months)*31*day.Seconds()); seconds > maxSeconds || seconds < -maxSeconds {
		return t, invalid(c, "amount")
	}
	switch {
	case p.months > 0:
		first := time.Date(t.Year(), t.Month()+time.Month(n*p.months), 1, 0, 0, 0, 0, time.UTC)
		return t.AddDate(0, n*p.months, min(val.DaysIn(first.Year(), first.Month())-t.Day(), 0)), nil
	case p.duration >= day:
		return t.AddDate(0, 0, n*int(p.duration/day)), nil
	case p.duration >= time.Second:
		return time.Unix(t.Unix()+int64(n)*int64(p.duration/time.Second), int64(t.Nanosecond())).In(t.Location()), nil
	}
	perSecond := int64(time.Second / p.duration)
	return time.Unix(t.Unix()+int64(n)/perSecond, int64(t.Nanosecond())+int64(n)%perSecond*int64(p.duration)).In(t.Location()), nil
}

func truncate(p part, t time.Time) time.Time {
	year, month, dayOfMonth := t.Date()
	switch {
	case p.months > 0:
		month, dayOfMonth = month-(month-1)%time.Month(p.months), 1
	case p.duration > day:
		dayOfMonth -= sinceMonday(t)
	case p.duration < day:
		wall := val.WallClockIn(t, time.UTC)
		return t.Add(wall.Truncate(p.duration).Sub(wall))
	}
	return time.Date(year, month, dayOfMonth, 0, 0, 0, 0, t.Location())
}

// dateDiff counts the boundaries between two times of one type.
func dateDiff(_ *Call, a values) (any, error) {
	return ordinal(a.part(0), a.time(2)).Add(ordinal(a.part(0), a.time(1)).Neg()), nil
}

// ordinal numbers the unit that holds t, from the one that holds 1970-01-01.
func ordinal(p part, t time.Time) val.Decimal {
	if p.months > 0 {
		return val.Int((t.Year()-1970)*12+int(t.Month())-1).Quo(val.Int(p.months), 0, val.Floor)
	}
	rounding := val.Floor
	if p.onCalendar() {
		// Rounding up makes the week that began on Monday 1969-12-29 number 0.
		t, rounding = val.WallClockIn(truncate(p, t), time.UTC), val.Ceiling
	}
	return val.Decimal{Coef: val.EpochSeconds(t).Coef}.Quo(val.Int(int64(p.duration)), 0, rounding)
}

func timeSlice(c *Call, a values) (any, error) {
	p, size, edge := a.part(2), a.int(1), strings.ToUpper(a.textOr(3, "START"))
	if size < 1 || edge != "START" && edge != "END" || c.Result.Kind != val.Date && c.Result.Kind != val.NTZ {
		return nil, invalid(c, "slice length, edge or type (use DATE or TIMESTAMP_NTZ)")
	}
	n := values{ordinal(p, a.time(0)).Quo(val.Int(size), 0, val.Floor)}.int(0) * size
	if edge == "END" {
		n += size
	}
	return add(c, p, n, truncate(p, time.Unix(0, 0).UTC()))
}

func lastDay(c *Call, a values) (any, error) {
	p := parts[strings.ToUpper(a.textOr(1, "MONTH"))]
	if p.months == 0 && p.duration <= day {
		return nil, invalid(c, "date part")
	}
	next, err := add(c, p, 1, truncate(p, a.time(0)))
	return next.AddDate(0, 0, -1), err
}

// convertTimezone takes a target zone and an instant, or two zones and a wall clock.
func convertTimezone(c *Call, a values) (any, error) {
	last := len(a) - 1
	source := c.Zone
	target, err := val.Zone(a.text(last - 1))
	if err == nil && last == 2 {
		source, err = val.Zone(a.text(0))
	}
	if err != nil {
		return nil, err
	}
	t := a.time(last)
	if kind := c.Args[last].Kind; last == 2 || kind != val.LTZ && kind != val.TZ {
		t = val.WallClockIn(t, source)
	}
	return t.In(target), nil
}

func fromParts(a values) time.Time {
	return time.Date(a.int(0), time.Month(a.int(1)), a.int(2), a.intOr(3, 0), a.intOr(4, 0), a.intOr(5, 0), a.intOr(6, 0), time.UTC)
}

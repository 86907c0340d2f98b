package sqlvalue

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
)

// Castable reports whether Snowflake compiles an explicit cast between two kinds.
func Castable(from, to Kind) bool {
	switch {
	case from == to, from == Null, from == Variant, to == Variant, to == Text:
		return true
	case from == Text:
		return to != Object
	case to == Array:
		return true
	case to.IsNumeric() || to == Boolean:
		return from.IsNumeric() || from == Boolean
	case to.IsTimestamp():
		return from == Number || from == Date || from.IsTimestamp()
	}
	return (to == Date || to == Time) && from.IsTimestamp()
}

// Cast converts v, a value of the kind from, in a session whose time zone is zone.
func Cast(v any, from Kind, to Type, zone *time.Location) (any, error) {
	if j, ok := v.(JSON); ok {
		return castJSON(j, to, zone)
	}
	switch {
	case v == nil:
		return nil, nil
	case to.Kind == Variant:
		return ToJSON(v, from), nil
	case to.Kind == Array:
		return JSONArray(ToJSON(v, from)), nil
	case to.Kind == Text:
		return fitText(ToText(v, from), to)
	}
	switch v := v.(type) {
	case string:
		return castText(v, to, zone)
	case Decimal:
		return castDecimal(v, to, zone)
	case float64:
		return castFloat(v, to, zone)
	case bool:
		if v {
			return castDecimal(Int(1), to, zone)
		}
		return castDecimal(Int(0), to, zone)
	case []byte:
		return fitBinary(v, to)
	case time.Time:
		if (from == Date || from == NTZ) && (to.Kind == LTZ || to.Kind == TZ) {
			v = WallClockIn(v, zone)
		}
		return FitTime(v, to, zone)
	}
	return nil, cannotCast(to)
}

func cannotCast(to Type) error {
	return sqlerr.BadVariant.Errorf("Failed to cast variant value to %s", to.Kind.WireName())
}

func castJSON(j JSON, to Type, zone *time.Location) (any, error) {
	switch kind := j.Kind(); {
	case to.Kind == Variant || to.Kind == kind && kind.IsJSON():
		return j, nil
	case kind == Null:
		return nil, nil
	case to.Kind == Array:
		return JSONArray(j), nil
	case to.Kind == Text:
		return fitText(j.Text(), to)
	case to.Kind == Object || kind.IsJSON():
	case kind == Text, kind.IsNumeric() && to.Kind.IsNumeric():
		return castText(j.Text(), to, zone)
	case kind == Boolean && Castable(Boolean, to.Kind):
		return Cast(j == "true", Boolean, to, zone)
	case kind.IsNumeric() && (to.Kind == Boolean || to.Kind.IsTimestamp()):
		if d, ok := ParseDecimal(string(j)); ok {
			return castDecimal(d, to, zone)
		}
	}
	return nil, cannotCast(to)
}

var booleanWords = map[string]bool{
	"true": true, "t": true, "yes": true, "y": true, "on": true, "1": true,
	"false": false, "f": false, "no": false, "n": false, "off": false, "0": false,
}

func castText(s string, to Type, zone *time.Location) (any, error) {
	switch to.Kind {
	case Number:
		if d, ok := ParseDecimal(strings.TrimSpace(s)); ok {
			return d.Fit(to)
		}
	case Float:
		f, err := strconv.ParseFloat(strings.TrimSpace(s), 64)
		if (err == nil || errors.Is(err, strconv.ErrRange)) && !strings.ContainsAny(s, "xX_") {
			return f, nil
		}
	case Boolean:
		if b, ok := booleanWords[strings.ToLower(strings.TrimSpace(s))]; ok {
			return b, nil
		}
		return nil, sqlerr.BadBoolean.Errorf("Boolean value is not recognized")
	case Binary:
		b, err := DecodeBinary(s, "HEX")
		if err != nil {
			return nil, err
		}
		return fitBinary(b, to)
	default:
		return ParseTime(s, nil, to, zone)
	}
	return nil, sqlerr.BadNumber.Errorf("Numeric value is not recognized")
}

// ParseTime reads s as a value of a temporal type. A nil format means AUTO.
func ParseTime(s string, format TimeFormat, to Type, zone *time.Location) (any, error) {
	if to.Kind != LTZ && to.Kind != TZ {
		zone = time.UTC
	}
	var t time.Time
	var ok bool
	if format == nil {
		t, ok = parseAuto(s, to.Kind, zone)
	} else {
		t, ok = format.Parse(s, zone)
	}
	switch {
	case ok:
		return FitTime(t, to, zone)
	case to.Kind == Date:
		return nil, sqlerr.BadDate.Errorf("Date is not recognized")
	case to.Kind == Time:
		return nil, sqlerr.BadTime.Errorf("Time is not recognized")
	}
	return nil, sqlerr.BadTimestamp.Errorf("Timestamp is not recognized")
}

func castDecimal(d Decimal, to Type, zone *time.Location) (any, error) {
	switch to.Kind {
	case Number:
		return d.Fit(to)
	case Float:
		return d.Float(), nil
	case Boolean:
		return d.Coef.Sign() != 0, nil
	}
	micros := d.Round(6, Floor).Coef
	if !micros.IsInt64() {
		return nil, errTimeRange
	}
	if to.Kind == NTZ {
		zone = time.UTC
	}
	return FitTime(time.UnixMicro(micros.Int64()).In(zone), to, zone)
}

func castFloat(f float64, to Type, zone *time.Location) (any, error) {
	switch {
	case to.Kind == Float:
		return f, nil
	case math.IsNaN(f) || math.IsInf(f, 0):
		return nil, sqlerr.OutOfRange.Errorf("Numeric value is out of range for %s", to)
	}
	d, _ := ParseDecimal(strconv.FormatFloat(f, 'e', -1, 64)) // A finite float always parses.
	return castDecimal(d, to, zone)
}

func fitText(s string, to Type) (any, error) {
	if len(s) > to.Length && utf8.RuneCountInString(s) > to.Length {
		return nil, sqlerr.TooLong.Errorf("String is too long for %s and would be truncated", to)
	}
	return s, nil
}

func fitBinary(b []byte, to Type) (any, error) {
	if len(b) > to.Length {
		return nil, sqlerr.TooLong.Errorf("Binary value is too long for %s and would be truncated", to)
	}
	return b, nil
}

// DecodeBinary reads s as HEX, BASE64 or UTF-8.
func DecodeBinary(s, format string) ([]byte, error) {
	var b []byte
	var err error
	switch format = strings.ToUpper(format); format {
	case "HEX":
		b, err = hex.DecodeString(s)
	case "BASE64":
		b, err = base64.StdEncoding.DecodeString(s)
	case "UTF-8", "UTF8":
		b = []byte(s)
	default:
		return nil, sqlerr.BadArgument.Errorf("Invalid binary format: use HEX, BASE64 or UTF-8")
	}
	if err != nil {
		return nil, sqlerr.BadBinary.Errorf("The string is not a legal %s-encoded value", strings.ToLower(format))
	}
	return b, nil
}

var errTimeRange = sqlerr.BadTimestamp.Errorf("Timestamp is out of range")

// FitTime reduces t, read in its own zone, to a value of a temporal type.
func FitTime(t time.Time, to Type, zone *time.Location) (any, error) {
	const maxSeconds = 9e12 // Its microseconds fit an int64.
	if t.Unix() > maxSeconds || t.Unix() < -maxSeconds {
		return nil, errTimeRange
	}
	t = t.Add(-time.Duration(t.Nanosecond() % int(math.Pow10(maxTimeScale-min(to.Scale, 6)))))
	switch to.Kind {
	case Date:
		return WallClockIn(t, time.UTC).Truncate(24 * time.Hour), nil
	case Time:
		return time.Date(1970, 1, 1, t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), time.UTC), nil
	case NTZ:
		return WallClockIn(t, time.UTC), nil
	case LTZ:
		return t.In(zone), nil
	}
	_, offset := t.Zone()
	return t.In(time.FixedZone("", offset/60*60)), nil
}

// WallClockIn returns the instant at which clocks in zone read as t does.
func WallClockIn(t time.Time, zone *time.Location) time.Time {
	if t.Location() == zone {
		return t
	}
	year, month, day := t.Date()
	return time.Date(year, month, day, t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), zone)
}

// Snowflake's default output formats.
var outputLayouts = map[Kind]string{
	Date: time.DateOnly, Time: time.TimeOnly, NTZ: "2006-01-02 15:04:05.000",
	LTZ: "2006-01-02 15:04:05.000 -0700", TZ: "2006-01-02 15:04:05.000 -0700",
}

// ToText is the cast to VARCHAR of a value that is not NULL.
func ToText(v any, from Kind) string {
	switch v := v.(type) {
	case Decimal:
		return v.String()
	case float64:
		return FormatFloat(v)
	case bool:
		return strconv.FormatBool(v)
	case []byte:
		return strings.ToUpper(hex.EncodeToString(v))
	case time.Time:
		return v.Format(outputLayouts[from])
	case JSON:
		return v.Text()
	}
	return v.(string)
}

// FormatFloat gives the shortest text that reads back as f.
func FormatFloat(f float64) string {
	switch abs := math.Abs(f); {
	case math.IsInf(f, 1):
		return "inf"
	case math.IsInf(f, -1):
		return "-inf"
	case abs != 0 && (abs < 1e-4 || abs >= 1e15):
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}

// ToJSON is the cast to VARIANT; NULL gives JSON null. What JSON has no form
// for (times, binary, NaN) becomes a string.
func ToJSON(v any, from Kind) JSON {
	switch v := v.(type) {
	case nil:
		return JSONNull
	case JSON:
		return v
	case Decimal:
		return JSON(v.Trim().String())
	case bool:
		return JSON(strconv.FormatBool(v))
	case float64:
		if !math.IsNaN(v) && !math.IsInf(v, 0) {
			return JSON(FormatFloat(v))
		}
	}
	return JSONString(ToText(v, from))
}

// EpochSeconds returns t as seconds since 1970, at the scale of nanoseconds.
func EpochSeconds(t time.Time) Decimal {
	return Int(t.Unix()).Add(Decimal{big.NewInt(int64(t.Nanosecond())), maxTimeScale})
}

package sqlvalue

import (
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // Zones must resolve on a machine that has no database of them.

	"github.com/sluice/sluice/internal/emulator/sqlerr"
)

var zones sync.Map // name to *time.Location

// Zone returns the time zone with this IANA name.
func Zone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	if strings.EqualFold(name, "UTC") {
		return time.UTC, nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil || name == "" || name == "Local" {
		return nil, sqlerr.BadArgument.Errorf("Unknown timezone: use an IANA name, such as Europe/Paris")
	}
	zones.Store(name, zone)
	return zone, nil
}

// loadZone is Snowflake's default zone. Loading assumes it, so that a client
// that sends times without an offset is caught here and not in production.
var loadZone, _ = Zone("America/Los_Angeles")

// Load converts one field of a streamed row for its column, as a pipe that
// matches by name does. It differs from a SQL cast wherever Snowpipe Streaming
// is known to. binaryFormat is BASE64 or HEX.
func Load(j JSON, to Type, binaryFormat string) (any, error) {
	if j == `"\\N"` {
		return nil, nil
	}
	return LoadAsWritten(j, to, binaryFormat)
}

// LoadAsWritten is Load under NULL_IF = (), where no string stands for NULL.
func LoadAsWritten(j JSON, to Type, binaryFormat string) (any, error) {
	switch kind := j.Kind(); {
	case kind == Text && to.Kind == Binary:
		b, err := DecodeBinary(j.Text(), binaryFormat)
		if err != nil {
			return nil, err
		}
		return fitBinary(b, to)
	case kind == Text && to.Kind == Object:
		parsed, err := ParseJSON(j.Text())
		if err != nil {
			return nil, err
		}
		j = parsed
	case kind == Text && to.Kind == Time && strings.Contains(string(j), ":") && strings.ContainsAny(string(j), "Zz+-"),
		kind.IsNumeric() && to.Kind == Boolean:
		return nil, cannotCast(to)
	case kind.IsNumeric() && to.Kind == NTZ:
		local, err := castJSON(j, LTZ.Type(), loadZone)
		if err != nil {
			return nil, err
		}
		return Cast(local, LTZ, to, loadZone)
	}
	return castJSON(j, to, loadZone)
}

package channels

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	positionDigits = 20
	epochLength    = 12
)

// An offsetToken is what Snowflake stores with each commit: which log the rows
// came from, the last of them, and under which open they were sent.
type offsetToken struct {
	log      string
	position Position
	epoch    string
}

func (t offsetToken) String() string {
	return fmt.Sprintf("%s-%0*d-%s", t.log, positionDigits, t.position, t.epoch)
}

// parseToken reports whether text is a token of the given log.
func parseToken(text, log string) (offsetToken, bool) {
	parts := strings.Split(text, "-")
	if len(parts) != 3 || parts[0] != log || len(parts[1]) != positionDigits || parts[2] == "" {
		return offsetToken{}, false
	}
	n, err := strconv.ParseUint(parts[1], 10, 64)
	return offsetToken{log: log, position: Position(n), epoch: parts[2]}, err == nil
}

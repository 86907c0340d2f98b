package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// Column is a column of a Memory table. Memory has no types of its own.
type Column struct {
	Name    string
	NotNull bool
	// Check, if set, stands in for the cast: its error rejects the row. It is not
	// called for NULL.
	Check func(json.RawMessage) error
}

// Row is a row that Memory loaded or rejected.
type Row struct {
	Channel string
	// OffsetToken is the end token of the append that carried the row.
	OffsetToken string
	// Line is the row as it was sent, without its line ending.
	Line string
	// Values holds the JSON text of each column that is not NULL, by column name.
	// A key that matched no column is absent, as it would be in Snowflake.
	Values map[string]string
	// Error says why the row was rejected.
	Error string
}

// matchColumns loads a line as MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE does.
func matchColumns(columns []Column, line []byte) (map[string]string, error) {
	fields, err := parseObject(line)
	if err != nil || len(columns) == 0 {
		return fields, err
	}
	values := make(map[string]string, len(columns))
	for _, c := range columns {
		value, ok := fields[strings.ToUpper(c.Name)]
		if !ok {
			if c.NotNull {
				return nil, fmt.Errorf("NULL result in non-nullable column %s", c.Name)
			}
			continue
		}
		if c.Check != nil {
			if err := c.Check(json.RawMessage(value)); err != nil {
				return nil, fmt.Errorf("failed to cast column %s: %w", c.Name, err)
			}
		}
		values[c.Name] = value
	}
	return values, nil
}

// parseObject returns the fields that are not NULL, by upper-cased key.
func parseObject(line []byte) (map[string]string, error) {
	if !utf8.Valid(line) {
		return nil, errors.New("invalid UTF-8 in the row")
	}
	d := json.NewDecoder(bytes.NewReader(line))
	if open, _ := d.Token(); open != json.Delim('{') || !json.Valid(line) {
		return nil, errors.New("the row is not one JSON object")
	}
	fields, seen := map[string]string{}, map[string]bool{}
	for d.More() {
		var value json.RawMessage
		token, err := d.Token()
		if err = errors.Join(err, d.Decode(&value)); err != nil {
			return nil, err
		}
		key, _ := token.(string)
		if seen[key] {
			return nil, fmt.Errorf("duplicate object attribute %q", key)
		}
		seen[key] = true
		if text := string(value); text != "null" && text != `"\\N"` {
			fields[strings.ToUpper(key)] = text
		}
	}
	return fields, nil
}

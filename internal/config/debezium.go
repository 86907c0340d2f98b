package config

import "github.com/sluice/sluice/internal/format"

// Values of Stream.Format.
const (
	FormatRows     = "rows"
	FormatDebezium = "debezium"
)

// Debezium says what a stream's change events do not say of themselves.
type Debezium struct {
	Placeholder string            `yaml:"placeholder"` // empty means Debezium's default
	Types       map[string]string `yaml:"types"`       // by field
}

func (d *Debezium) validate(c checker) {
	if _, err := format.NewDebezium(d.Placeholder, d.Types); err != nil {
		c.at("types").failf("is not valid: %v", err)
	}
}

func (s *Stream) checkFormat(c checker) {
	c.at("format").oneOf(s.Format, FormatRows, FormatDebezium)
	if s.Format != FormatDebezium && (s.Debezium.Placeholder != "" || len(s.Debezium.Types) > 0) {
		c.at("debezium").failf("applies to change events: set format: debezium, or remove it")
	}
}

package config

import (
	"strings"
	"testing"
)

func TestTopicGoesToTheStreamOfItsNameThenOfItsPattern(t *testing.T) {
	k := KafkaSource{Streams: map[string]string{"a.*": "pattern", "ab": "Named"}}
	equal(t, []string{k.StreamOf("ab"), k.StreamOf("abc"), k.StreamOf("Xab")}, []string{"named", "pattern", "xab"})
	k.Stream = "rest"
	equal(t, k.StreamOf("Xab"), "rest")
}

func TestMistakesInSourcesAndChangeStreamsAreNamed(t *testing.T) {
	const streams = "streams: {orders: {}, changes: {format: debezium}}\n"
	source := func(keys string) string { return streams + "kafka_sources: {a: {brokers: [k:1], " + keys + "}}" }
	for text, want := range map[string]string{
		streams + "kafka_sources: {a: }":                                                      "reads nothing",
		source("topics: 'orders,refunds'"):                                                    "write a list",
		source("pattern: 'a)(b'"):                                                             "not a regular expression",
		source("topics: [refunds]"):                                                           `stream "refunds", which is not configured`,
		source("topics: [changes], schematize: false"):                                        "remove one of the two",
		source("topics: [orders], group: g, start: {group: g}"):                               "the source's own group",
		source("topics: [orders], start: {table: true}"):                                      "set group too",
		source("topics: [orders], registry: {url: 'http://u:p@r'}"):                           "move it to user and password",
		source("topics: [orders], group: g}, b: {brokers: [k:1], topics: [orders], group: g"): "also that of source a",
		"streams: {a: {format: debezium, debezium: {types: {total: decimal}}}}":               "decimal(PRECISION,SCALE)",
		"streams: {a: {debezium: {placeholder: x}}}":                                          "set format: debezium",
	} {
		if _, err := Load(write(t, "sluice.yaml", text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s:\ngot %v\nwant %q", text, err, want)
		}
	}
}

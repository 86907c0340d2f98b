// Package kafka keeps shard logs in Kafka, where any process can take them over.
//
// A log is a topic of two partitions: its records, and its notes (checkpoints
// and trims). One more topic, the catalog, says which streams and logs exist
// and which topic each log was born in, so that a deleted topic is never taken
// for an empty log.
//
// Opening a log takes its transactional id, which makes Kafka refuse the
// previous owner, then writes a marker to both partitions and reads up to the
// markers. Transactions serve only for that fence. An entry is durable once all
// in-sync replicas have it, whether or not its transaction commits, and is read
// back uncommitted. So a write costs one round trip, and whatever an earlier
// owner was told is stored lies before the marker.
//
// An entry is cut into pieces, one to a Kafka record, whose key is
//
//	kind (1) | offset (8) | head bytes (4) | head and body bytes (4) | piece (4)
//
// and whose value is that piece of the head and body. An entry that lacks its
// last piece was never acknowledged, and does not count.
package kafka

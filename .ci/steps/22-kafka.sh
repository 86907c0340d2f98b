# The tests that need a real Apache Kafka broker, which deploy/local-kafka runs.
# It needs Java 17 or later and Maven. One package at a time, one broker at a time.
deploy/local-kafka --fetch
after build
SLUICE_KAFKA=1 go test -count=1 -p 1 -timeout 15m -run Kafka ./internal/shardlog/kafka ./internal/e2e

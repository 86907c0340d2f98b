# Read after your own sluice.yaml by the nodes of cluster.yaml.
buffer:
  kafka:
    brokers: ["kafka-1:9092", "kafka-2:9092", "kafka-3:9092"]

streams:
  events:
    create: true
    columns:
      event_id: NUMBER NOT NULL
      kind: VARCHAR
    # Longer than an event can stay in the outbox after it was first sent.
    dedupe: {key: [event_id], window: 24h}

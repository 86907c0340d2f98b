models: models

streams:
  clicks:
    create: true
    columns:
      event_id: VARCHAR(64) NOT NULL
      user_id: VARCHAR(64) NOT NULL
      event_type: VARCHAR(16) NOT NULL
      event_time: TIMESTAMP_TZ NOT NULL
      properties: VARIANT
    rules:
      event_type: {allowed: [view, cart, purchase]}
  users:
    create: true
    columns:
      user_id: VARCHAR(64) NOT NULL
      plan: VARCHAR(16) NOT NULL
      updated_at: TIMESTAMP_TZ NOT NULL

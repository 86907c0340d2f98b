models: models

streams:
  payments:
    create: true
    columns:
      payment_id: VARCHAR(32) NOT NULL
      merchant_id: VARCHAR(16) NOT NULL
      amount: NUMBER(12,2) NOT NULL
      currency_code: VARCHAR(8) NOT NULL
      status: VARCHAR(16) NOT NULL
      event_time: TIMESTAMP_TZ NOT NULL
    rules:
      amount: {min: 0, max: 1000000}
      currency_code: {pattern: " *[A-Za-z]{3} *"}

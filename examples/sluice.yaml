streams:
  payments:
    create: true
    columns: {id: "NUMBER(19,0) NOT NULL", amount: "NUMBER(18,2) NOT NULL", paid_at: TIMESTAMP_LTZ}
    # A caller that got no answer pays again, and that is a new row to the SDK.
    dedupe: {key: [id], window: 24h}
  readings:
    create: true
    columns: {device: VARCHAR, celsius: "NUMBER(5,2)"}

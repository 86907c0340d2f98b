-- Silver: each payment once, in its latest state, with codes and times in one form.
CREATE DYNAMIC TABLE payments_clean
  TARGET_LAG = DOWNSTREAM
  WAREHOUSE = LOCAL
  REFRESH_MODE = INCREMENTAL
AS
SELECT
  payment_id,
  merchant_id,
  amount,
  UPPER(TRIM(currency_code)) AS currency,
  UPPER(TRIM(status)) AS state,
  CONVERT_TIMEZONE('UTC', event_time)::TIMESTAMP_NTZ AS happened_at,
  CONVERT_TIMEZONE('UTC', _ingested_at)::TIMESTAMP_NTZ AS arrived_at
FROM payments
WHERE UPPER(TRIM(status)) <> 'TEST'
-- Of two copies of one event the first to arrive is kept, so a resend is never late.
QUALIFY ROW_NUMBER() OVER (PARTITION BY payment_id ORDER BY event_time DESC, _ingested_at, _sluice_row) = 1;

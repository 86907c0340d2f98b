-- Silver: each event once, with the fields of its VARIANT as columns.
CREATE DYNAMIC TABLE clicks_clean
  TARGET_LAG = DOWNSTREAM
  WAREHOUSE = LOCAL
  REFRESH_MODE = INCREMENTAL
AS
SELECT
  event_id,
  user_id,
  event_type,
  CONVERT_TIMEZONE('UTC', event_time)::TIMESTAMP_NTZ AS happened_at,
  properties:page.path::STRING AS page,
  properties:order.total::NUMBER(12,2) AS order_total,
  properties:order.items AS items
FROM clicks
QUALIFY ROW_NUMBER() OVER (PARTITION BY event_id ORDER BY _ingested_at, _sluice_row) = 1;

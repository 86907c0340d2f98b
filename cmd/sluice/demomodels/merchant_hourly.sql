-- Gold: each merchant's hour. There is no window, so a payment corrects its own
-- hour however late it comes. It counts as late from 15 minutes after that hour.
CREATE DYNAMIC TABLE merchant_hourly
  TARGET_LAG = '1 minute'
  WAREHOUSE = LOCAL
  REFRESH_MODE = INCREMENTAL
AS
SELECT
  merchant_id,
  currency,
  DATE_TRUNC('hour', happened_at) AS hour_utc,
  COUNT(*) AS payments,
  SUM(IFF(state = 'CAPTURED', amount, 0)) AS captured,
  SUM(IFF(state = 'DECLINED', 1, 0)) AS declined,
  SUM(IFF(arrived_at >= DATEADD(minute, 75, DATE_TRUNC('hour', happened_at)), 1, 0)) AS late
FROM payments_clean
GROUP BY 1, 2, 3;

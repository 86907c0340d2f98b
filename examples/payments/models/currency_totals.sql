-- Gold: all time, by currency. Lags count from the raw table, so this is as
-- fresh as the table it reads.
CREATE DYNAMIC TABLE currency_totals
  TARGET_LAG = '1 minute'
  WAREHOUSE = LOCAL
  REFRESH_MODE = INCREMENTAL
AS
SELECT
  currency,
  SUM(payments) AS payments,
  SUM(captured) AS captured,
  SUM(declined) AS declined,
  SUM(late) AS late
FROM merchant_hourly
GROUP BY currency;

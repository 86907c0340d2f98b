-- Silver: a visit ends after 30 idle minutes. A late event can join two into one.
CREATE DYNAMIC TABLE visits
  TARGET_LAG = DOWNSTREAM
  WAREHOUSE = LOCAL
  REFRESH_MODE = INCREMENTAL
AS
WITH marked AS (
  SELECT
    event_id, user_id, happened_at, page, order_total,
    IFF(happened_at <= DATEADD(minute, 30, LAG(happened_at) OVER (PARTITION BY user_id ORDER BY happened_at, event_id)), 0, 1) AS starts_visit
  FROM clicks_clean
),
numbered AS (
  SELECT
    user_id, happened_at, page, order_total,
    SUM(starts_visit) OVER (PARTITION BY user_id ORDER BY happened_at, event_id ROWS UNBOUNDED PRECEDING) AS visit_number
  FROM marked
)
SELECT
  user_id,
  visit_number,
  MIN(happened_at) AS started_at,
  COUNT(*) AS events,
  COUNT(DISTINCT page) AS pages,
  COALESCE(SUM(order_total), 0) AS revenue
FROM numbered
GROUP BY user_id, visit_number;

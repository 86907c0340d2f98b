-- Gold: visits by day and by the user's present plan. A visitor with no profile is kept.
CREATE DYNAMIC TABLE daily_visits
  TARGET_LAG = '5 minutes'
  WAREHOUSE = LOCAL
  REFRESH_MODE = INCREMENTAL
AS
SELECT
  v.started_at::DATE AS day_utc,
  COALESCE(u.plan, 'anonymous') AS plan,
  COUNT(*) AS visits,
  SUM(v.events) AS events,
  SUM(v.pages) AS pages,
  SUM(v.revenue) AS revenue
FROM visits AS v
LEFT JOIN users_current AS u ON u.user_id = v.user_id
GROUP BY 1, 2;

-- Silver: each user's latest profile.
CREATE DYNAMIC TABLE users_current
  TARGET_LAG = DOWNSTREAM
  WAREHOUSE = LOCAL
  REFRESH_MODE = INCREMENTAL
AS
SELECT user_id, plan
FROM users
QUALIFY ROW_NUMBER() OVER (PARTITION BY user_id ORDER BY updated_at DESC, _ingested_at DESC, _sluice_row) = 1;

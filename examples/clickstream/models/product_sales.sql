-- Gold: units sold, from the array in each purchase.
CREATE DYNAMIC TABLE product_sales
  TARGET_LAG = '5 minutes'
  WAREHOUSE = LOCAL
  REFRESH_MODE = INCREMENTAL
AS
SELECT
  item.value:sku::STRING AS sku,
  SUM(item.value:quantity::INT) AS units
FROM clicks_clean AS c, LATERAL FLATTEN(INPUT => c.items) AS item
WHERE c.event_type = 'purchase'
GROUP BY 1;

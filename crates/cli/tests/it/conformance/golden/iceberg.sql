CREATE TEMPORARY TABLE temp.main.alluvion_rows_0 (id BIGINT, _sync_id VARCHAR);
CREATE TEMPORARY TABLE temp.main.alluvion_rows_1 (_sync_id VARCHAR, orders__sync_id VARCHAR);
CREATE TEMPORARY TABLE temp.main.alluvion_keptkeys_0 (id BIGINT);
-- append to alluvion_rows_0
-- append to alluvion_rows_1
-- append to alluvion_keptkeys_0
CREATE TEMPORARY TABLE temp.main.alluvion_changed AS SELECT t._sync_id FROM iceberg_rows('main', 'orders', 'rowid') AS t
  WHERE t._sync_deleted IS NOT TRUE AND NOT EXISTS (SELECT 1 FROM (SELECT id FROM temp.main.alluvion_keptkeys_0) AS s WHERE s.id = t.id) UNION SELECT t._sync_id FROM iceberg_rows('main', 'orders', 'rowid') AS t WHERE EXISTS (SELECT 1 FROM (SELECT id FROM temp.main.alluvion_rows_0) AS s WHERE s.id = t.id);
DELETE FROM main.orders__items AS t
  WHERE EXISTS (SELECT 1 FROM (SELECT orders__sync_id, _sync_id FROM temp.main.alluvion_rows_1) AS s WHERE s.orders__sync_id = t.orders__sync_id AND s._sync_id = t._sync_id);
UPDATE main.orders__items AS t
  SET _sync_deleted = true, _sync_extracted_at = CAST('<time>' AS TIMESTAMP WITH TIME ZONE), _sync_loaded_at = CAST('<time>' AS TIMESTAMP WITH TIME ZONE), _sync_job_id = '<job>'
  WHERE t._sync_deleted IS NOT TRUE AND EXISTS (SELECT 1 FROM (SELECT t._sync_id FROM temp.main.alluvion_changed AS t WHERE true) AS r WHERE r._sync_id = t.orders__sync_id);
SELECT CAST(count(*) AS VARCHAR) FROM iceberg_rows('main', 'orders', 'rowid') AS t
  WHERE t._sync_deleted IS NOT TRUE;
DELETE FROM main.orders AS t
  WHERE EXISTS (SELECT 1 FROM (SELECT id FROM temp.main.alluvion_rows_0) AS s WHERE s.id = t.id);
SELECT CAST(count(*) AS VARCHAR) FROM iceberg_rows('main', 'orders', 'rowid') AS t
  WHERE t._sync_deleted IS NOT TRUE AND NOT EXISTS (SELECT 1 FROM (SELECT id FROM temp.main.alluvion_keptkeys_0) AS s WHERE s.id = t.id);
UPDATE main.orders AS t
  SET _sync_deleted = true, _sync_extracted_at = CAST('<time>' AS TIMESTAMP WITH TIME ZONE), _sync_loaded_at = CAST('<time>' AS TIMESTAMP WITH TIME ZONE), _sync_job_id = '<job>'
  WHERE t._sync_deleted IS NOT TRUE AND NOT EXISTS (SELECT 1 FROM (SELECT id FROM temp.main.alluvion_keptkeys_0) AS s WHERE s.id = t.id);
DROP TABLE temp.main.alluvion_changed;
-- append to main.orders
-- append to main.orders__items
DROP TABLE temp.main.alluvion_rows_0;
DROP TABLE temp.main.alluvion_rows_1;
DROP TABLE temp.main.alluvion_keptkeys_0;
SELECT '0', CAST(count(CASE WHEN t._sync_deleted IS NOT TRUE THEN 1 END) AS VARCHAR), CAST(COALESCE(sum(CASE WHEN t._sync_deleted IS NOT TRUE THEN hash(t.id) END), 0) AS VARCHAR) || ' ' || CAST(COALESCE(sum(CASE WHEN NOT (t._sync_deleted IS NOT TRUE) THEN hash(t.id) END), 0) AS VARCHAR), CASE WHEN isinf(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)))) THEN CAST(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END))) AS VARCHAR) ELSE CASE WHEN year(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)))) < 0 THEN '-' WHEN year(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)))) > 9999 THEN '+' ELSE '' END || printf('%04d-%02d-%02d', abs(year(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END))))), month(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)))), day(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END))))) END || CASE WHEN isinf(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)))) THEN '' ELSE 'T' || CAST(CAST(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END))) AS TIME) AS VARCHAR) END || 'Z' FROM iceberg_rows('main', 'orders', 'rowid') AS t UNION ALL SELECT '1', CAST(count(CASE WHEN t._sync_deleted IS NOT TRUE THEN 1 END) AS VARCHAR), CAST(COALESCE(sum(CASE WHEN t._sync_deleted IS NOT TRUE THEN hash(t._sync_id) END), 0) AS VARCHAR) || ' ' || CAST(COALESCE(sum(CASE WHEN NOT (t._sync_deleted IS NOT TRUE) THEN hash(t._sync_id) END), 0) AS VARCHAR), CASE WHEN isinf(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)))) THEN CAST(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END))) AS VARCHAR) ELSE CASE WHEN year(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)))) < 0 THEN '-' WHEN year(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)))) > 9999 THEN '+' ELSE '' END || printf('%04d-%02d-%02d', abs(year(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END))))), month(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)))), day(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END))))) END || CASE WHEN isinf(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)))) THEN '' ELSE 'T' || CAST(CAST(make_timestamp(epoch_us(max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END))) AS TIME) AS VARCHAR) END || 'Z' FROM iceberg_rows('main', 'orders__items', 'rowid') AS t;

CREATE TEMPORARY TABLE temp.main.alluvion_rows_0 (id BIGINT, _sync_id VARCHAR);
CREATE TEMPORARY TABLE temp.main.alluvion_rows_1 (_sync_id VARCHAR);
-- append to alluvion_rows_0
-- append to alluvion_rows_1
DELETE FROM warehouse.main.orders__items AS t
  WHERE EXISTS (SELECT 1 FROM temp.main.alluvion_rows_1 AS s WHERE s._sync_id = t._sync_id);
UPDATE warehouse.main.orders__items AS t
  SET _sync_deleted = true, _sync_extracted_at = CAST('<time>' AS TIMESTAMP WITH TIME ZONE), _sync_loaded_at = CAST('<time>' AS TIMESTAMP WITH TIME ZONE), _sync_job_id = '<job>'
  WHERE t._sync_deleted IS NOT TRUE AND true;
SELECT CAST(count(*) AS VARCHAR) FROM warehouse.main.orders AS t
  WHERE t._sync_deleted IS NOT TRUE;
DELETE FROM warehouse.main.orders AS t
  WHERE EXISTS (SELECT 1 FROM temp.main.alluvion_rows_0 AS s WHERE s.id = t.id);
SELECT CAST(count(*) AS VARCHAR) FROM warehouse.main.orders AS t
  WHERE t._sync_deleted IS NOT TRUE AND true;
UPDATE warehouse.main.orders AS t
  SET _sync_deleted = true, _sync_extracted_at = CAST('<time>' AS TIMESTAMP WITH TIME ZONE), _sync_loaded_at = CAST('<time>' AS TIMESTAMP WITH TIME ZONE), _sync_job_id = '<job>'
  WHERE t._sync_deleted IS NOT TRUE AND true;
-- append to main.orders
-- append to main.orders__items
DROP TABLE temp.main.alluvion_rows_0;
DROP TABLE temp.main.alluvion_rows_1;

CREATE TEMPORARY TABLE temp.main.alluvion_rows_0 (id BIGINT, score BIGINT, _sync_loaded_at TIMESTAMP WITH TIME ZONE, _sync_id VARCHAR);
CREATE TEMPORARY TABLE temp.main.alluvion_rows_1 (sku VARCHAR, _sync_loaded_at TIMESTAMP WITH TIME ZONE, _sync_id VARCHAR, orders__sync_id VARCHAR, _sync_index INTEGER);
-- append to alluvion_rows_0
-- append to alluvion_rows_1
DELETE FROM warehouse.main.orders__items AS t
  WHERE EXISTS (SELECT 1 FROM temp.main.alluvion_rows_1 AS s WHERE s._sync_id = t._sync_id);
UPDATE warehouse.main.orders__items AS t
  SET _sync_deleted = true, _sync_extracted_at = CAST('<time>' AS TIMESTAMP WITH TIME ZONE), _sync_loaded_at = CAST('<time>' AS TIMESTAMP WITH TIME ZONE), _sync_job_id = '<job>'
  WHERE t._sync_deleted IS NOT TRUE AND true;
INSERT INTO warehouse.main.orders__items (sku, _sync_deleted, _sync_extracted_at, _sync_loaded_at, _sync_job_id, _sync_id, orders__sync_id, _sync_index)
  SELECT s.sku, false, CAST('<time>' AS TIMESTAMP WITH TIME ZONE), s._sync_loaded_at, '<job>', s._sync_id, s.orders__sync_id, s._sync_index FROM temp.main.alluvion_rows_1 AS s;
SELECT CAST(count(*) AS VARCHAR) FROM warehouse.main.orders AS t
  WHERE t._sync_deleted IS NOT TRUE;
DELETE FROM warehouse.main.orders AS t
  WHERE EXISTS (SELECT 1 FROM temp.main.alluvion_rows_0 AS s WHERE s.id = t.id);
SELECT CAST(count(*) AS VARCHAR) FROM warehouse.main.orders AS t
  WHERE t._sync_deleted IS NOT TRUE AND true;
UPDATE warehouse.main.orders AS t
  SET _sync_deleted = true, _sync_extracted_at = CAST('<time>' AS TIMESTAMP WITH TIME ZONE), _sync_loaded_at = CAST('<time>' AS TIMESTAMP WITH TIME ZONE), _sync_job_id = '<job>'
  WHERE t._sync_deleted IS NOT TRUE AND true;
INSERT INTO warehouse.main.orders (id, score, _sync_deleted, _sync_extracted_at, _sync_loaded_at, _sync_job_id, _sync_id)
  SELECT s.id, s.score, false, CAST('<time>' AS TIMESTAMP WITH TIME ZONE), s._sync_loaded_at, '<job>', s._sync_id FROM temp.main.alluvion_rows_0 AS s;
DROP TABLE temp.main.alluvion_rows_0;
DROP TABLE temp.main.alluvion_rows_1;

CREATE TEMPORARY TABLE pg_temp.alluvion_rows_0 (id bigint, score bigint, _sync_loaded_at timestamp with time zone, _sync_id character varying(255));
CREATE TEMPORARY TABLE pg_temp.alluvion_rows_1 (sku text, _sync_loaded_at timestamp with time zone, _sync_id character varying(255), orders__sync_id character varying(255), _sync_index integer);
-- append to alluvion_rows_0
-- append to alluvion_rows_1
ANALYZE pg_temp.alluvion_rows_0;
ANALYZE pg_temp.alluvion_rows_1;
DELETE FROM public.orders__items AS t
  WHERE EXISTS (SELECT 1 FROM pg_temp.alluvion_rows_1 AS s WHERE s.orders__sync_id = t.orders__sync_id AND s._sync_id = t._sync_id);
UPDATE public.orders__items AS t
  SET _sync_deleted = true, _sync_extracted_at = CAST('<time>' AS timestamp with time zone), _sync_loaded_at = CAST('<time>' AS timestamp with time zone), _sync_job_id = '<job>'
  WHERE t._sync_deleted IS NOT TRUE AND true;
INSERT INTO public.orders__items (sku, _sync_deleted, _sync_extracted_at, _sync_loaded_at, _sync_job_id, _sync_id, orders__sync_id, _sync_index)
  SELECT s.sku, false, CAST('<time>' AS timestamp with time zone), s._sync_loaded_at, '<job>', s._sync_id, s.orders__sync_id, s._sync_index FROM pg_temp.alluvion_rows_1 AS s;
SELECT CAST(count(*) AS VARCHAR) FROM public.orders AS t
  WHERE t._sync_deleted IS NOT TRUE;
DELETE FROM public.orders AS t
  WHERE EXISTS (SELECT 1 FROM pg_temp.alluvion_rows_0 AS s WHERE s.id = t.id);
SELECT CAST(count(*) AS VARCHAR) FROM public.orders AS t
  WHERE t._sync_deleted IS NOT TRUE AND true;
UPDATE public.orders AS t
  SET _sync_deleted = true, _sync_extracted_at = CAST('<time>' AS timestamp with time zone), _sync_loaded_at = CAST('<time>' AS timestamp with time zone), _sync_job_id = '<job>'
  WHERE t._sync_deleted IS NOT TRUE AND true;
INSERT INTO public.orders (id, score, _sync_deleted, _sync_extracted_at, _sync_loaded_at, _sync_job_id, _sync_id)
  SELECT s.id, s.score, false, CAST('<time>' AS timestamp with time zone), s._sync_loaded_at, '<job>', s._sync_id FROM pg_temp.alluvion_rows_0 AS s;
DROP TABLE pg_temp.alluvion_rows_0;
DROP TABLE pg_temp.alluvion_rows_1;

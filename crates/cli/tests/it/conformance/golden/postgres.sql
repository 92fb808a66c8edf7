CREATE TEMPORARY TABLE pg_temp.alluvion_rows_0 (id bigint, _sync_id character varying(255) COLLATE C);
CREATE TEMPORARY TABLE pg_temp.alluvion_rows_1 (_sync_id character varying(255) COLLATE C, orders__sync_id character varying(255) COLLATE C);
-- append to alluvion_rows_0
-- append to alluvion_rows_1
ANALYZE pg_temp.alluvion_rows_0;
ANALYZE pg_temp.alluvion_rows_1;
DELETE FROM public.orders__items AS t
  WHERE EXISTS (SELECT 1 FROM pg_temp.alluvion_rows_1 AS s WHERE s.orders__sync_id = t.orders__sync_id AND s._sync_id = t._sync_id);
UPDATE public.orders__items AS t
  SET _sync_deleted = true, _sync_extracted_at = CAST('<time>' AS timestamp with time zone), _sync_loaded_at = CAST('<time>' AS timestamp with time zone), _sync_job_id = '<job>'
  WHERE t._sync_deleted IS NOT TRUE AND true;
SELECT CAST(count(*) AS VARCHAR) FROM public.orders AS t
  WHERE t._sync_deleted IS NOT TRUE;
DELETE FROM public.orders AS t
  WHERE EXISTS (SELECT 1 FROM pg_temp.alluvion_rows_0 AS s WHERE s.id = t.id);
SELECT CAST(count(*) AS VARCHAR) FROM public.orders AS t
  WHERE t._sync_deleted IS NOT TRUE AND true;
UPDATE public.orders AS t
  SET _sync_deleted = true, _sync_extracted_at = CAST('<time>' AS timestamp with time zone), _sync_loaded_at = CAST('<time>' AS timestamp with time zone), _sync_job_id = '<job>'
  WHERE t._sync_deleted IS NOT TRUE AND true;
-- append to public.orders
-- append to public.orders__items
DROP TABLE pg_temp.alluvion_rows_0;
DROP TABLE pg_temp.alluvion_rows_1;

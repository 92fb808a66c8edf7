CREATE TEMPORARY TABLE pg_temp.alluvion_rows_0 (id bigint, _sync_id character varying(255) COLLATE C);
CREATE TEMPORARY TABLE pg_temp.alluvion_rows_1 (_sync_id character varying(255) COLLATE C, orders__sync_id character varying(255) COLLATE C);
CREATE TEMPORARY TABLE pg_temp.alluvion_keptkeys_0 (id bigint);
-- append to alluvion_rows_0
-- append to alluvion_rows_1
-- append to alluvion_keptkeys_0
ANALYZE pg_temp.alluvion_rows_0;
ANALYZE pg_temp.alluvion_rows_1;
ANALYZE pg_temp.alluvion_keptkeys_0;
CREATE TEMPORARY TABLE pg_temp.alluvion_changed AS SELECT t._sync_id FROM public.orders AS t
  WHERE t._sync_deleted IS NOT TRUE AND NOT EXISTS (SELECT 1 FROM (SELECT id FROM pg_temp.alluvion_keptkeys_0) AS s WHERE s.id = t.id) UNION SELECT t._sync_id FROM public.orders AS t WHERE EXISTS (SELECT 1 FROM (SELECT id FROM pg_temp.alluvion_rows_0) AS s WHERE s.id = t.id);
ANALYZE pg_temp.alluvion_changed;
DELETE FROM public.orders__items AS t
  WHERE EXISTS (SELECT 1 FROM (SELECT orders__sync_id, _sync_id FROM pg_temp.alluvion_rows_1) AS s WHERE s.orders__sync_id = t.orders__sync_id AND s._sync_id = t._sync_id);
UPDATE public.orders__items AS t
  SET _sync_deleted = true, _sync_extracted_at = CAST('<time>' AS timestamp with time zone), _sync_loaded_at = CAST('<time>' AS timestamp with time zone), _sync_job_id = '<job>'
  WHERE t._sync_deleted IS NOT TRUE AND EXISTS (SELECT 1 FROM (SELECT t._sync_id FROM pg_temp.alluvion_changed AS t WHERE true) AS r WHERE r._sync_id = t.orders__sync_id);
SELECT CAST(count(*) AS VARCHAR) FROM public.orders AS t
  WHERE t._sync_deleted IS NOT TRUE;
DELETE FROM public.orders AS t
  WHERE EXISTS (SELECT 1 FROM (SELECT id FROM pg_temp.alluvion_rows_0) AS s WHERE s.id = t.id);
SELECT CAST(count(*) AS VARCHAR) FROM public.orders AS t
  WHERE t._sync_deleted IS NOT TRUE AND NOT EXISTS (SELECT 1 FROM (SELECT id FROM pg_temp.alluvion_keptkeys_0) AS s WHERE s.id = t.id);
UPDATE public.orders AS t
  SET _sync_deleted = true, _sync_extracted_at = CAST('<time>' AS timestamp with time zone), _sync_loaded_at = CAST('<time>' AS timestamp with time zone), _sync_job_id = '<job>'
  WHERE t._sync_deleted IS NOT TRUE AND NOT EXISTS (SELECT 1 FROM (SELECT id FROM pg_temp.alluvion_keptkeys_0) AS s WHERE s.id = t.id);
DROP TABLE pg_temp.alluvion_changed;
-- append to public.orders
-- append to public.orders__items
DROP TABLE pg_temp.alluvion_rows_0;
DROP TABLE pg_temp.alluvion_rows_1;
DROP TABLE pg_temp.alluvion_keptkeys_0;
SELECT '0', CAST(count(CASE WHEN t._sync_deleted IS NOT TRUE THEN 1 END) AS VARCHAR), CAST(COALESCE(sum(CASE WHEN t._sync_deleted IS NOT TRUE THEN hashtextextended(CAST(t.id AS text) COLLATE C, 0) END), 0) AS VARCHAR) || ' ' || CAST(COALESCE(sum(CASE WHEN NOT (t._sync_deleted IS NOT TRUE) THEN hashtextextended(CAST(t.id AS text) COLLATE C, 0) END), 0) AS VARCHAR), CASE WHEN NOT isfinite(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END))) THEN CAST(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)) AS text) ELSE replace(CASE WHEN CAST(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)) AS text) LIKE '% BC' THEN to_char(1 - CAST(substring(CAST(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)) AS text) FROM '^[0-9]+') AS integer), 'FM0000') || substr(replace(CAST(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)) AS text), ' BC', ''), 5) WHEN substr(CAST(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)) AS text), 5, 1) <> '-' THEN '+' || CAST(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)) AS text) ELSE CAST(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)) AS text) END, ' ', 'T') || 'Z' END FROM public.orders AS t UNION ALL SELECT '1', CAST(count(CASE WHEN t._sync_deleted IS NOT TRUE THEN 1 END) AS VARCHAR), CAST(COALESCE(sum(CASE WHEN t._sync_deleted IS NOT TRUE THEN hashtextextended(CAST(t._sync_id AS text) COLLATE C, 0) END), 0) AS VARCHAR) || ' ' || CAST(COALESCE(sum(CASE WHEN NOT (t._sync_deleted IS NOT TRUE) THEN hashtextextended(CAST(t._sync_id AS text) COLLATE C, 0) END), 0) AS VARCHAR), CASE WHEN NOT isfinite(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END))) THEN CAST(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)) AS text) ELSE replace(CASE WHEN CAST(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)) AS text) LIKE '% BC' THEN to_char(1 - CAST(substring(CAST(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)) AS text) FROM '^[0-9]+') AS integer), 'FM0000') || substr(replace(CAST(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)) AS text), ' BC', ''), 5) WHEN substr(CAST(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)) AS text), 5, 1) <> '-' THEN '+' || CAST(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)) AS text) ELSE CAST(timezone('UTC', max(CASE WHEN t._sync_deleted IS NOT TRUE THEN t._sync_extracted_at END)) AS text) END, ' ', 'T') || 'Z' END FROM public.orders__items AS t;

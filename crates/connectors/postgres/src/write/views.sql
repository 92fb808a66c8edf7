-- The views that use the columns in $1, and the views on those, each after all that it uses.
-- For each: its name, what speaks against making it again, and the statements that drop, make and fill it.
WITH RECURSIVE uses(view, depth) AS (
  SELECT r.ev_class, 1
  FROM json_array_elements($1) AS given
  JOIN pg_attribute a ON a.attrelid = (given ->> 0)::regclass AND a.attname = given ->> 1
  JOIN pg_depend d ON (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, a.attrelid, a.attnum)
  JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
  JOIN pg_class c ON c.oid = r.ev_class AND c.relkind IN ('v', 'm')
  UNION
  SELECT r.ev_class, depth + 1
  FROM uses
  JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = uses.view
  JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid AND r.ev_class <> uses.view
  JOIN pg_class c ON c.oid = r.ev_class AND c.relkind IN ('v', 'm')
  -- Rules can form a circle.
  WHERE depth < 100
), views AS (
  SELECT c.*, depth, c.oid::regclass::text AS name, quote_ident(pg_get_userbyid(relowner)) AS owner,
    CASE relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END AS kind
  FROM (SELECT view, max(depth) AS depth FROM uses GROUP BY view) AS found JOIN pg_class c ON c.oid = view
)
SELECT json_build_object(
  'name', name,
  'obstacle', CASE
    WHEN relpersistence = 't' THEN 'it is a temporary view of another session'
    WHEN NOT pg_has_role(relowner, 'USAGE') THEN format('it belongs to %s, of which %I is no member', owner, current_user)
    WHEN EXISTS (SELECT FROM pg_seclabel WHERE classoid = 'pg_class'::regclass AND objoid = v.oid)
      THEN 'it has a security label'
    ELSE (
      SELECT pg_describe_object(classid, objid, objsubid) || ' would be lost' FROM pg_depend
      WHERE refclassid = 'pg_class'::regclass AND refobjid = v.oid AND deptype = 'a'
        AND classid NOT IN ('pg_rewrite'::regclass, 'pg_trigger'::regclass, 'pg_attrdef'::regclass)
        AND NOT (classid = 'pg_class'::regclass AND objid IN (SELECT indexrelid FROM pg_index WHERE indrelid = v.oid))
      LIMIT 1)
  END,
  'drop', format('DROP %s %s', kind, name),
  'create', ARRAY[
    concat('CREATE ', kind, ' ', name,
      (SELECT ' USING ' || quote_ident(amname) FROM pg_am WHERE oid = relam),
      (SELECT ' WITH (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')'
       FROM pg_options_to_table(reloptions)),
      (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = reltablespace),
      ' AS ', rtrim(pg_get_viewdef(v.oid), ';'), CASE relkind WHEN 'm' THEN ' WITH NO DATA' END),
    format('ALTER %s %s OWNER TO %s', kind, name, owner)],
  'complete',
    ARRAY(SELECT format('ALTER VIEW %s ALTER COLUMN %I SET DEFAULT %s', name, attname, pg_get_expr(adbin, adrelid))
          FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum WHERE adrelid = v.oid)
    || ARRAY(SELECT pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = v.oid AND rulename <> '_RETURN')
    || ARRAY(SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = v.oid)
    || ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = v.oid AND indisvalid)
    || ARRAY(
      SELECT format('COMMENT ON %s IS %L', object, comment) FROM (
        SELECT kind || ' ' || name, obj_description(v.oid, 'pg_class')
        UNION ALL SELECT format('COLUMN %s.%I', name, attname), col_description(v.oid, attnum)
          FROM pg_attribute WHERE attrelid = v.oid AND attnum > 0
        UNION ALL SELECT format('RULE %I ON %s', rulename, name), obj_description(oid, 'pg_rewrite')
          FROM pg_rewrite WHERE ev_class = v.oid
        UNION ALL SELECT format('TRIGGER %I ON %s', tgname, name), obj_description(oid, 'pg_trigger')
          FROM pg_trigger WHERE tgrelid = v.oid
        UNION ALL SELECT format('INDEX %s', indexrelid::regclass), obj_description(indexrelid, 'pg_class')
          FROM pg_index WHERE indrelid = v.oid AND indisvalid
      ) AS comments(object, comment) WHERE comment IS NOT NULL)
    -- A new view gets our default privileges, which the old one may not have had.
    || ARRAY(
      SELECT format('REVOKE ALL ON %s FROM %s', name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
      FROM (SELECT grantee FROM pg_default_acl, aclexplode(defaclacl)
            WHERE defaclobjtype = 'r' AND pg_get_userbyid(defaclrole) = current_user
            UNION SELECT relowner) AS grantees)
    -- Each grant is made by the role that made it, so that this role can still revoke it.
    || ARRAY(
      SELECT concat(
        CASE WHEN grantor <> relowner THEN format('SET LOCAL ROLE %s; ', grantor::regrole) END,
        'GRANT ', privilege_type, ' (' || quote_ident(attname) || ')', ' ON ', name,
        ' TO ', CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END,
        CASE WHEN grantor <> relowner THEN format('; SET LOCAL ROLE %L', current_setting('role')) END)
      FROM (SELECT 0 AS attnum, NULL::name AS attname, coalesce(relacl, acldefault('r', relowner)) AS acl
            UNION ALL SELECT attnum, attname, attacl FROM pg_attribute WHERE attrelid = v.oid) AS lists,
        aclexplode(acl) WITH ORDINALITY AS grants
      ORDER BY attnum, ordinality)
    -- Its rows must not depend on the settings that only our session has.
    || ARRAY(
      SELECT concat(
        string_agg(format('SET LOCAL %s TO DEFAULT; ', setting), ''), 'REFRESH MATERIALIZED VIEW ', name,
        string_agg(format('; SELECT pg_catalog.set_config(%L, %L, true)', setting, current_setting(setting)), ''))
      FROM unnest('{search_path,row_security,TimeZone}'::text[]) AS setting HAVING relkind = 'm' AND relispopulated))
FROM views v ORDER BY depth, oid

-- Each call that writing a row can make: the catalog and the oid of what makes it, whose that is, and the function.
-- Any statement can use an operator or a cast without naming it, so each of those counts as in use.
select classid, objid, pg_get_userbyid(coalesce(relowner, typowner, owner))::text, call[1]::oid
from (select tableoid, oid, conrelid, contypid, null::oid, conbin::text from pg_constraint
      union all select tableoid, oid, adrelid, 0, null, adbin::text from pg_attrdef
      union all select tableoid, oid, 0, oid, null, typdefaultbin::text from pg_type where typtype = 'd'
      union all select 'pg_class'::regclass, indexrelid, indrelid, 0, null, concat(indexprs, indpred) from pg_index
      union all select 'pg_class'::regclass, partrelid, partrelid, 0, null, partexprs::text from pg_partitioned_table
      union all select tableoid, oid, stxrelid, 0, null, stxexprs::text from pg_statistic_ext
      union all select 'pg_type'::regclass, rngtypid, 0, rngtypid, null, ':funcid ' || rngsubdiff::oid from pg_range
      union all select tableoid, oid, 0, 0, oprowner, ':funcid ' || oprcode::oid from pg_operator
      union all select tableoid, oid, 0, 0, null, ':funcid ' || castfunc from pg_cast
     ) holder (classid, objid, relation, type, owner, tree)
left join pg_class c on c.oid = relation left join pg_type t on t.oid = type,
regexp_matches(tree, CALL, 'g') call
where objid >= 16384 and tree <> '' and relpersistence is distinct from 't'
  and (c.oid is null or relnamespace::regnamespace::text not in (OWN_SCHEMAS))
  and not exists (select from pg_depend d where deptype = 'e' and (d.classid, d.objid) = (
                      coalesce(c.tableoid, t.tableoid, holder.classid), coalesce(c.oid, t.oid, holder.objid)) offset 0)

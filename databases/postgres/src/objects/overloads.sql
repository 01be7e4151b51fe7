-- The functions and operators of untrusted roles that a statement could get where it means one of the server's. The
-- server prefers the one whose arguments fit best, wherever on the search path that is.
select classid, objid, pg_get_userbyid(owner)::text as role, is_new or age(n.xmin) <= 0 as is_new
from (select tableoid, oid, pronamespace, proowner, age(xmin) <= 0 from pg_proc p
      where oid >= 16384 and prokind <> 'p' and not IS_PROVIDED
        and proname in (select proname from pg_proc where pronamespace = 'pg_catalog'::regnamespace)
      union all
      select tableoid, oid, oprnamespace, oprowner, age(xmin) <= 0 from pg_operator o
      where oid >= 16384 and oprleft < 16384 and oprright < 16384
        and oprname in (select oprname from pg_operator where oprnamespace = 'pg_catalog'::regnamespace)
        and not exists (select from pg_depend d where (d.classid, d.objid, deptype) = (o.tableoid, o.oid, 'e'))
     ) overload (classid, objid, home, owner, is_new)
join pg_namespace n on n.oid = home
where home in (ON_PATH) and pg_get_userbyid(owner) <> all ($1::text[])

-- Follows the calls that the subquery `site` gives, and finds those that would lend the session's rights to a role
-- which is not among the trusted ones in $1. `trust.rs` has the reasoning, and fills in the words in capitals.
--
-- Each row has a site's catalog and oid, the function, the role, and whether this transaction has written a function on
-- the way.
with recursive
on_path (oid) as (ON_PATH),
site (classid, objid, author, function) as (SITES),
reach (classid, objid, author, function, is_nested, is_new) as (
    select classid, objid, author collate "C", function, false, false from site
    union
    select classid, objid, pg_get_userbyid(proowner)::text, call[1]::oid, true, is_new or age(p.xmin) <= 0
    from reach join pg_proc p on p.oid = function, regexp_matches(concat(prosqlbody, proargdefaults), CALL, 'g') call
    where p.oid >= 16384)
select distinct classid, objid, p.oid::regprocedure::text as function, role, is_new or age(p.xmin) <= 0 as is_new
from reach join pg_proc p on p.oid = function,
lateral (
    select pg_get_userbyid(proowner)::text, IS_PROVIDED,
           prosqlbody is not null and proconfig is null and prosqlbody::text !~ ':relid [1-9]'
    ) facts (owner, is_provided, shows_all_calls),
-- The server's stable functions are harmless, but for those that run queries or show what only a superuser may see.
lateral (
    select provolatile = 'i'
        or p.oid < 16384 and provolatile = 's' and proname !~ '^pg_|_to_xml' and not (is_nested and proname = 'current_setting')
        or is_provided and proname in (
            'clock_timestamp', 'currval', 'gen_random_bytes', 'gen_random_uuid', 'gen_salt', 'nextval', 'pg_backend_pid',
            'pg_column_size', 'pg_current_xact_id', 'pg_typeof', 'random', 'random_normal', 'timeofday', 'unaccent',
            'uuid_generate_v1', 'uuid_generate_v1mc', 'uuid_generate_v4', 'uuidv4', 'uuidv7')
    ) effects (is_harmless),
lateral (
    select case when not is_provided and owner <> all ($1::text[]) then case when not shows_all_calls then owner end
                when author <> all ($1::text[]) and not is_harmless then author end
    ) culprit (role)
where role is not null

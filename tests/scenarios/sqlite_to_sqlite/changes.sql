-- OR REPLACE removes rows without firing their delete triggers.
insert or replace into item (id, code, v) values (1, 'B', 'displaces two');
insert or ignore into item (id, code, v) values (3, 'x', 'ignored');
insert into item (code, v) values ('e', 9223372036854775807);
insert into item (id, code, v) values (4, 'y', 'upserted') on conflict (id) do update set v = excluded.v;
update or replace item set code = 'c' where code = 'e';
pragma recursive_triggers = on;
insert or replace into item (id, code, v) values (1, 'b', cast(x'ff' as text));
pragma recursive_triggers = off;
update or replace "it's ""odd""; --" set "rowid" = 2, v = 1 where "rowid" = 1;
update keyless set v = 2 where rowid = 1;
delete from keyless where v is null;
update null_key set v = 2 where rowid = 1;
insert into null_key values (null, 3);
delete from emptied;
begin;
insert into emptied values (3);
rollback;
insert into emptied values (4);
-- The foreign key updates the table between the removal and the insert.
pragma foreign_keys = on;
insert or replace into staff values (1, 'b', null, null);

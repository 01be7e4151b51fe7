-- The first is earlier and the second later than the target's, whatever their text. The next two tie.
update latest set name = 'z', at = '2026-01-02 14:00+05' where id = 1;
update latest set name = 'a', at = '2026-01-02 10:00:00.5+00' where id = 2;
update latest set name = 'a', at = '2026-01-02 10:00+00' where id = 3;
update latest set name = 'z', at = '2026-01-02 10:00+00' where id = 4;
update latest set name = 'z', at = '2026-01-03' where id = 5;
update lists set a = 'new', b = 'new', at = 1 where id in (1, 2);
delete from lists where id = 3;
update lists set at = 1 where id = 4;
delete from lists where id = 5;
update partial set b = 'new' where id = 1;
update partial set a = 'new' where id = 2;
update by_code set n = 1;
update blind set a = 'new' where id = 1;
update blind set b = 'new' where id = 2;
delete from blind where id = 3;
insert into by_code values (3, null, 0);

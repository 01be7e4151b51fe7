update latest set name = 'm', at = '2026-01-02 10:00:00+00' where id <= 4;
update latest set name = 'm', at = null where id = 5;
update lists set a = 'mine' where id in (1, 3);
update lists set b = 'mine', at = 9 where id = 2;
delete from lists where id in (4, 5);
update partial set a = 'mine' where id = 1;
update partial set b = 'mine' where id = 2;
update by_code set id = id + 100;
update blind set a = 'mine', b = 'mine';

-- The same row, and then a row that only the held transaction touches.
update parent set n = 1 where id = 1;
update parent set n = 2 where id in (1, 5);
update parent set n = 3 where id = 5;
-- A parent's other columns hold no child, and an unrelated row flows.
insert into child values (2, 1);
update parent set n = 1 where id = 6;
-- The new key and the old one.
update parent set id = 20 where id = 2;
update parent set n = 1 where id = 20;
insert into parent values (2, 'fresh', 0);
-- A unique value that an exception frees.
update parent set code = 'moved' where id = 3;
insert into parent values (30, 'c3', 0);
-- A child of a parked parent, and the parent of a parked delete. Another child of that parent flows.
insert into parent values (10, 'ten', 0);
insert into child values (3, 10);
delete from child where id = 1;
insert into child values (4, 4);
delete from child where id = 4;
delete from parent where id = 4;
-- Whole tables.
delete from log;
insert into log values (2);
update other set n = 1;
insert into other values (2, 0);
truncate other;
insert into other values (3, 0);
-- A value in an index that only the target has.
update login set active = 0 where id = 1;
insert into login values (3, 'Ann@example.com', 1);
insert into login values (4, 'cy@example.com', 1);

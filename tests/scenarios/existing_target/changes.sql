-- A swap of unique values, which as one set would collide.
begin;
update parent set email = 'spare' where id = 1;
update parent set email = 'a' where id = 2;
update parent set email = 'b' where id = 1;
commit;
delete from parent where id = 3;
update parent set id = default where id = 4;
insert into parent (email) values ('e');
begin;
truncate scratch;
insert into scratch values (2, 2);
commit;

update parent set n = 1;
update parent set n = 2;
insert into orphan values (1, 99);
begin;
insert into child values (2, 2);
insert into parent values (2, 3);
commit;
insert into parent values (3, 13);

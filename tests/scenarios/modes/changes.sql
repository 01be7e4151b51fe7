-- A deleted row keeps its last values, and gives way to a new row with its key.
update soft set email = 'last' where id = 1;
delete from soft where id < 3;
insert into soft values (5, 'last');
delete from soft where id = 5;
insert into soft values (6, 'b');
update soft set id = 2 where id = 3;
delete from soft_log where ctid = (select min(ctid) from soft_log);
truncate soft_emptied;
insert into soft_emptied values (2);

update price set amount = 11;
update price set id = 2;
alter table price drop note, add tax int not null default 1;
insert into price values (3, 30, 3);
delete from price where id = 3;
truncate price;
drop table price;

update soft set email = 'e' where id = 4;

update owner set n = 9 where number <= 3;
insert into owner values (10, 'mine', 9);
delete from child;
delete from log;
delete from other;
update login set active = 2 where id = 1;

update doc set n = 1;
update doc set id = 3 where id = 2;
insert into doc values (4, 0, noise(2500000), null);
update doc set n = 2 where id = 4;
-- Now the unchanged value is in neither the old row nor the new.
alter table key_only replica identity default;
update key_only set n = 1;
update key_only set id = 3 where id = 2;
insert into key_only values (4, 0, noise(300000)), (5, 0, '');
update key_only set n = 2 where id = 4;
delete from key_only where id = 5;

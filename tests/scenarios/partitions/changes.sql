update sale set region = 'us' where id = 1;
update sale set v = 1;
truncate sale_eu;
create table sale_asia partition of sale for values in ('asia');
insert into sale values (4, 'asia', 0), (5, 'asia', 0), (6, 'eu', 0);
update sale set v = 2 where id = 4;
delete from sale where id = 5;
update event set what = 'c' where day = 1;
update event set day = 2 where day = 11;
truncate bucket;
insert into bucket values (20);
truncate bucket_0;
truncate bucket_1, bucket_0;
insert into bucket values (21);
-- Capture reads these truncates when the partitions are no longer what they were.
begin;
truncate split_rest;
create table split_middle partition of split for values from (10) to (20);
insert into split values (15), (26);
commit;
truncate split;
create table split_high partition of split for values from (20) to (30);
insert into split values (2);
-- This partition is as new as the transaction, and still older than the truncate.
begin;
create table rotated_next partition of rotated for values from (10) to (20);
insert into rotated values (11);
truncate rotated_rest;
commit;

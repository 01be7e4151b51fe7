update t set name = 'mine' where id in (1, 2);
update t set doc = '{ }' where id = 9;
delete from t where id in (3, 4);
insert into t values (20, 'mine', 0, null, 20), (21, 'mine', 0, null, 21);
delete from keyless;
update login set code = 2;

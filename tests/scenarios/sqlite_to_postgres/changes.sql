update t set name = 'uno' where id = 1;
delete from t where id = 2;
insert into t (name, ratio) values ('inf', 9e999);

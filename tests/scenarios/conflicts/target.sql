create table t (id int primary key, name varchar(5), amount numeric(5, 2) check (amount >= 0), doc json, code int unique);
create table narrow (id int primary key);

create table t (id int primary key, name varchar(5), amount numeric(5, 2) check (amount >= 0), doc json, code int unique);
create table narrow (id int primary key);
create table login (id int primary key, email varchar(40), code int);
create unique index on login (lower(email));

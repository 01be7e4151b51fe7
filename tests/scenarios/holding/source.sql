create table parent (id int primary key, code text unique, n int);
insert into parent select i, 'c' || i, 0 from generate_series(1, 6) i;
create table child (id int primary key, parent int references parent);
insert into child values (1, 4);
create table log (n int);
insert into log values (1);
create table other (id int primary key, n int);
insert into other values (1, 0);

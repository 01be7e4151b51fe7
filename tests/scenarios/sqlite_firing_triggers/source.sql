create table parent (id integer primary key, n);
create table child (id integer primary key, parent);
insert into parent values (1, 0);

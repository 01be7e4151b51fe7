create table parent (id int primary key, n int);
create table child (id int primary key, parent int references parent deferrable initially deferred);
create table orphan (id int primary key, parent int);
insert into parent values (1, 0);
insert into child values (1, 1);

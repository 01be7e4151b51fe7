create table soft (id int primary key, email text unique);
insert into soft values (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd');
create table soft_log (n int);
insert into soft_log values (1), (1);
create table soft_emptied (id int primary key);
insert into soft_emptied values (1), (2);
create table price (id int primary key, amount int not null, note text);
insert into price values (1, 10, 'first');

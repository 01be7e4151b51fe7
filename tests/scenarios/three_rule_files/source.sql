create table orders (id int primary key, region text, total numeric);
insert into orders values (1, 'EU', 100), (2, 'US', 100), (3, 'EU', 49.99);
create table audit_log (n int);
create table internal (n int);
create table unlisted (n int);
insert into audit_log values (1);
insert into internal values (1);
insert into unlisted values (1);

insert into orders values (4, 'EU', 50), (5, null, 60), (6, 'EU', 1);
update orders set total = total + 0.001;
delete from orders where id = 1;
insert into audit_log values (2);
insert into internal values (2);

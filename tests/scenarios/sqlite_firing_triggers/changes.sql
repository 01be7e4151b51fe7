insert into parent values (2, 1);
insert into child values (1, 99);

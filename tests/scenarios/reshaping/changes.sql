update person set region = 'EU' where id = 2;
update person set pay = 30 where id = 1;
update person set pay = 31 where id = 1;
update person set region = 'US' where id = 3;
delete from person where id = 4;

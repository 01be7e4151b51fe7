create table parent (id integer primary key, n);
create table child (id integer primary key, parent references parent);
create table audit (n);
create trigger audit after insert on parent begin insert into audit values (new.n); end;

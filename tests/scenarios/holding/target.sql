create table login (id int primary key, email text, active int);
create unique index one_active on login (email) where active = 1;

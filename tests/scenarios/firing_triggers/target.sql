create table parent (id int primary key, n int);
create table child (id int primary key, parent int references parent deferrable initially deferred);
create table orphan (id int primary key, parent int references parent deferrable initially deferred);
create table audit (place serial, op text, n int);
create function audit() returns trigger language plpgsql as $$
begin
    if new.n = 13 then raise 'unlucky'; end if;
    insert into audit (op, n) values (tg_op, new.n);
    return new;
end $$;
create trigger audit after insert or update on parent for each row execute function audit();

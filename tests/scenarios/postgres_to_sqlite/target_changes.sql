update t set ok = 1 where id = 3;

update t set code = code + 10 where id < 3;
delete from t where id = 3;
update crm.t set note = 'b' where ctid = '(0,1)';

update soft set freshet_deleted = true where id = 4;

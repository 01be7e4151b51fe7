include("public.*");
exclude("public.audit_*");
exclude("public.orders", |change| change.row.total < 50);

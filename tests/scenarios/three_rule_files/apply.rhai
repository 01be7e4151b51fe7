exclude("public.internal");
exclude("public.orders", |change| change.op == "delete");

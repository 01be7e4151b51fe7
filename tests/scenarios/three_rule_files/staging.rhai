include("public.orders", |change| change.row.region == "EU");
include("public.internal");

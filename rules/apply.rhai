// Apply rules decide what this target takes.
include("public.*");
// To keep customers that the shop deletes, remove the slashes:
// exclude("public.customer", |change| change.op == "delete");

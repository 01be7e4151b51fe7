// Apply rules decide what this target takes. To keep deleted customers, remove the slashes:
// exclude("customer", |change| change.op == "delete");

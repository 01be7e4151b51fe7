// Test accounts stay out of the warehouse.
exclude("customer", |change| change.row.region == "TEST");

// Staging rules decide what passes from one topic to the next. An exclude wins over an include.
// A closure sees change.op, .table, .row and .old, and the rule applies where it returns true.
include("public.*");

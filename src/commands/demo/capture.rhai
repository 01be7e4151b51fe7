// Capture rules decide what leaves the source.
include("*");

// Capture rules decide what leaves the source. A saved change takes effect within two seconds.
include("public.*");

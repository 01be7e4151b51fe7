create schema extensions;
create extension ltree schema extensions;
create publication onward for all tables;

"""Rewrites the valid Oracle SQL that seerdb does not take, and refuses the other SQL that it does."""

import re
from typing import Any

import psycopg
from seerdb.server.backend import BackendError

VIEWS = """all_objects user_objects all_tab_cols all_tables all_constraints all_users all_log_groups all_nested_tables
    user_triggers user_plsql_object_settings user_users user_ts_quotas session_privs
    product_component_version all_external_tables all_part_tables all_lobs dba_tablespaces dba_pdbs
    all_sequences all_ind_columns all_ind_expressions all_policies"""
CONVERSIONS = "to_date to_timestamp to_timestamp_tz to_dsinterval to_binary_float to_binary_double to_nchar to_nclob"
VALUE = r"((?:standin\.sys_extract_utc\()?[\w:.\"]+\)?)"
REWRITES = [
    (r"\bg?v\$logmnr_contents", "logmnr_contents"),
    (r"\bg?v\$logmnr_logs", "logmnr_logs"),
    (r"\bg?v\$(\w+)", r"standin.v_\1"),
    (r"\b(thread|sequence|group|change|data_obj|ts|\w+_change)#", r"\1_no"),
    (r"\b(serial|row_wait_obj)#", r"\1_no"),
    (r"\ball_(tab|lob)_(sub)?partitions\b", "all_lobs"),
    (r"\brdsadmin\.rds_configuration", "standin.rds_configuration"),
    (rf"\b({'|'.join(VIEWS.split())})\b", r"standin.own_\1"),
    (rf"\b({'|'.join(CONVERSIONS.split())})\(", r"standin.own_\1("),
    ("sys_extract_utc", "standin.sys_extract_utc"),
    (rf"to_char\({VALUE}, 'TM9', '.*?'''\)", r"standin.number_text(\1)"),
    (rf"to_char\({VALUE}, 'S(YYYY[^']*)', 'NLS_CALENDAR=GREGORIAN'\)", r"standin.time_text(\1, '\2')"),
    (rf"replace\(to_char\({VALUE}\), ',', '\.'\)", r"standin.plain_text(\1)"),
    (r"to_char\(systimestamp, 'TZH:TZM'\)", "'+00:00'"),
    (r"\bsysdate - ([\d /]+\d)", r"(localtimestamp - interval '1 day' * \1)"),
    (r"\(sysdate - start_date\) \* 86400", "extract(epoch from localtimestamp - start_date)"),
    (r"dbms_transaction\.local_transaction_id", "standin.transaction_id()"),
    (r"sys_context\('userenv', '(client_\w+|module)'\)", r"nullif(current_setting('standin.\1', true), '')"),
    (r"sys_context\('userenv', '(con_\w+)'\)", r"standin.setting('\1')"),
    (rf"xmlserialize\(content {VALUE} as clob\)", r"cast(cast(\1 as text) as ora_clob)"),
    (r"dbms_lob\.compare\(", "standin.compare_lobs("),
    (r"table\(sys\.odcinumberlist\((.*?)\)\)", r"unnest(array[\1]) column_value"),
    (r"regexp_like\((\w+), (:p\d+), 'in'\)", r"\1 ~* \2"),
    (r"when ((?::\w+\.)?truth) then '1' when not \1", r"when \1 = 1 then '1' when \1 = 0"),
    (r"cast\(rowid as varchar2\(4000\)\)", "standin.row_id(ctid)"),
    (r"rowid = chartorowid\((:p\d+)\)", r"standin.row_id(ctid) = \1"),
    (r"number (generated (?:always|by default) as identity)", r"bigint \1"),
    (r"number\(9\) (generated (?:always|by default) as identity)", r"integer \1"),
    (r"(\bc\.)delete_rule\b", r"\1own_delete_rule"),
    (r"(\bc\.)(status|validated)\b", r"\1own_\2"),
    (r"\bi\.uniqueness\b", r"case strpos(i.index_name, '_NOVALIDATE') when 0 then \g<0> else 'NONUNIQUE' end"),
    (r"(\bc\.)deferrable\b", r"\1is_deferrable"),
    (
        r"^((?:update|delete from) (\S+) t (?:set .* )?where )(.*) and rownum <= 1$",
        r"\1ctid = (select ctid from \2 t where \3 limit 1)",
    ),
    (r"(:p\d+) is null", r"coalesce(\1::text, '') = ''"),
    (r"^(lock table .* mode) wait \d+$", r"\1"),
    (r" cache 1000 order$", ""),
    (r" cascade constraints$| drop index$| purge$", ""),
]


def unquoted(sql: str) -> str:
    """In Oracle "T" and T are one name, which seerdb keeps in lower case."""
    return re.sub(r'"([A-Z][A-Z0-9_]*)"', lambda name: name[1].lower(), sql)


def translate(sql: str) -> str:
    sql = unquoted(sql.strip())
    for pattern, replacement in REWRITES:
        sql = re.sub(pattern, replacement, sql, flags=re.S)
    return sql


def refuse_foreign(sql: str) -> None:
    if re.search(r"\blimit\b|on conflict|\bif (not )?exists|::|\b(true|false)\b|;\s*$(?<!end;)", sql):
        raise BackendError("SQL command not properly ended", ora_code=933)
    if sql.startswith("create") and any(len(name) > 30 for name in re.findall(r'"([^"]+)"', sql)):
        raise BackendError("identifier is too long", ora_code=972)


def definitions(sql: str, connection: psycopg.Connection[Any]) -> list[str]:
    """Returns the statements that carry out a DDL statement. One that begins with a comment bypasses seerdb."""
    sql = translate(sql)
    if re.match(r"alter table \w+\.external.* supplemental log", sql):
        raise BackendError("operation not supported on external organized table", ora_code=30657)
    if "supplemental log" in sql or re.search("(merge|drop) partition", sql):
        return []
    if trigger := re.match(r"create trigger \w+\.(\w+) .*? on (.+?) for each row disable", sql):
        sql = re.sub(r"\$if .*? \$then.*?\$else(.*)\$end", r"\1", sql, flags=re.S)
        sql = re.sub(r"updating\('(\w+)'\)", r"updating and (:old.\1)::text is distinct from (:new.\1)::text", sql)
        sql = re.sub(r", (:(?:old|new)\.\w+)(?=[,)])", r", standin.padded(\1)", sql)
        return [
            sql.replace("row disable", "row"),
            f"/* native */ alter table {trigger[2]} disable trigger {trigger[1]}",
        ]
    if trigger := re.match(r"create trigger \w+\.(\w+) before [\w ]+ on (\S+) disable\n", sql):
        return [
            sql.replace(" disable\n", "\n", 1),
            f"/* native */ alter table {trigger[2]} disable trigger {trigger[1]}",
        ]
    if switch := re.match(r"alter trigger \w+\.(\w+) (enable|disable)", sql):
        found = connection.execute("select tgrelid::regclass::text from pg_trigger where tgname = %s", [switch[1]])
        return [f"/* native */ alter table {table} {switch[2]} trigger {switch[1]}" for (table,) in found]
    if keyed := re.match(r"(alter table (\S+)) drop primary key", sql):
        select = "select conname from pg_constraint where conrelid = %s::regclass and contype = 'p'"
        return [f"/* native */ {keyed[1]} drop constraint {name}" for (name,) in connection.execute(select, [keyed[2]])]
    if index := re.match(r"(create index )\w+\.(.*)", sql):
        return [index[1] + index[2]]
    return [sql]

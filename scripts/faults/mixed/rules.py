"""The rule files that the model's tables call for."""

from .model import SUBSET_RULE, Table


def hiding_rule(table: Table, name: str) -> str:
    if table.hiding == "mask":
        return f'transform("{name}", |row| {{ row.card = row.card.mask({table.unmasked_digits}); row }});'
    if table.hiding == "drop_column":
        return f'drop_column("{name}", "card");'
    return f'exclude("{name}");'


def rule_file(stage: str, hiding_stage: str, tables: list[Table]) -> str:
    lines = [f"// The rules of {stage}."]
    if stage == hiding_stage and any(table.has_subset for table in tables):
        # A subset alone would keep all other tables out.
        lines.append('include("*");')
    for table in tables:
        for name in [*table.former_names, table.name]:
            if stage == hiding_stage and table.hiding != "nothing":
                lines.append(hiding_rule(table, name))
            if stage == hiding_stage and table.is_allowed:
                lines.append(f'allow("{name}");')
            if stage == hiding_stage and table.is_allowed and table.hiding == "nothing":
                lines.append(f'allow("{name}", "card");')
            if stage == hiding_stage and table.has_subset:
                lines.append(f'subset("{name}", |row| {SUBSET_RULE});')
            if stage == hiding_stage and table.mode == "keeps_deleted":
                lines.append(f'exclude("{name}", |change| change.op == "delete" || change.op == "truncate");')
            if stage == "apply" and table.failing_id is not None:
                lines.append(
                    f'exclude("{name}", |change| {{ if change.row.id == {table.failing_id} {{ throw "bad row" }} false }});'
                )
    return "\n".join(lines) + "\n"

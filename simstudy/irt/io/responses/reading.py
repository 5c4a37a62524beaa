"""The steps from a file or a DataFrame to a `Questionnaire`, for new items and for known ones."""

from collections.abc import Mapping, Sequence
from typing import Any

from simstudy.contracts import InputError
from simstudy.irt.data import Structure
from simstudy.irt.io.responses import selection
from simstudy.irt.io.responses.background import plan_background, with_background
from simstudy.irt.io.responses.cautions import copied_items
from simstudy.irt.io.responses.coding import Codes, Coding, Scale
from simstudy.irt.io.responses.labels import check_value_labels, coding_for, spell_out
from simstudy.irt.io.responses.long_files import Pivoted, pivot
from simstudy.irt.io.responses.long_signs import refuse_if_long
from simstudy.irt.io.responses.options import AnswerSource, ReadingOptions
from simstudy.irt.io.responses.questionnaire import Questionnaire, assemble
from simstudy.irt.io.responses.scales import first_code, inferred_scales, stated_scales
from simstudy.irt.io.responses.selection import ColumnNames, Finder
from simstudy.irt.io.sheets import Sheet, folded
from simstudy.irt.keying import falling_items
from simstudy.text import listed


def read_responses(
    data: AnswerSource, traits: Mapping[str, ColumnNames] | None = None, **reading: Any
) -> Questionnaire:
    """Answers to be fitted. The keywords are those of `ReadingOptions`."""
    options = ReadingOptions.read(reading)
    sheet = options.open(data, may_be_long=options.long is not None)
    if options.long is None:
        refuse_if_long(sheet, items_are_named=traits is not None)
    else:
        sheet = pivot(sheet, options.long)
    finder = Finder(sheet)
    subscales = {} if traits is None else selection.subscales(finder, traits)
    columns = [column for members in subscales.values() for column in members]
    coding = coding_for(sheet, columns, options.missing, options.labels)
    id_column = _id_column(finder, options, columns)
    sheet = spell_out(sheet, coding)
    guessed = traits is None and options.long is None
    if traits is None:
        columns = list(range(len(sheet.names)))
        if guessed:
            columns = selection.likely_items(sheet, coding, id_column)
            named = [options.group or "", *options.covariate_names(sheet.names)]
            columns = [c for c in columns if c not in map(finder.named, filter(None, named))]
        subscales = {"1": columns}
    selection.check_items(finder, columns)

    found = Codes(sheet, columns, coding)
    scales = stated_scales(found, finder, options)
    check_value_labels(found, [column for column in columns if column not in scales])
    unstated = [
        [column for column in members if column not in scales and len(found.counts[column])]
        for members in subscales.values()
    ]
    scales |= inferred_scales(found, [members for members in unstated if members], guessed)
    if flat := [sheet.names[column] for column in columns if len(found.counts[column]) < 2]:
        raise InputError(
            f"These items are constant or unanswered, so they say nothing about a trait: "
            f"{listed(flat)}. Leave them out."
        )

    structure = Structure.between_items(
        {trait: [sheet.names[c] for c in members] for trait, members in subscales.items()},
        {sheet.names[column]: scales[column].size for column in columns},
    )
    by_rule = options.reverse == "auto" and finder.named("auto") is None
    read = assemble(
        found,
        structure,
        [scales[column] for column in columns],
        id_column=id_column,
        reverse=selection.to_reverse(finder, None if by_rule else options.reverse, columns),
        has_stated_codes=options.has_codes,
    )
    if by_rule:
        read = read.reversing(falling_items(read.responses))
    read = with_background(read, plan_background(read, options, coding), coding)
    if copies := copied_items(read.responses):
        read.cautions["Duplicated columns"] = copies
    if unused := _unused_codes(found, scales):
        read.notes.append(
            f"Codes that nobody chose keep their place: {listed(unused)}. If an item never had "
            "them, say so with `codes=`."
        )
    return read


def read_answers(
    data: AnswerSource,
    structure: Structure,
    saved: Mapping[str, Any] | None = None,
    *,
    columns: ColumnNames | None = None,
    **reading: Any,
) -> Questionnaire:
    """Answers to known items. ``saved`` is a fit's `Questionnaire.coding`, and the default."""
    options = ReadingOptions.read(reading)
    for key in options.model_fields_set & {"group", "reference", "covariates"}:
        raise InputError(f"Scoring uses the fit's groups and covariates. Remove `{key}=`.", key)
    saved, structure = saved or {}, structure.without_background()
    finder, chosen = _item_columns(data, options, structure, saved, columns)
    missing = saved.get("missing") if options.missing is None else options.missing
    if options.labels is None and not options.has_codes:
        coding = coding_for(finder.sheet, chosen, missing, saved.get("labels") or None)
    else:
        coding = Coding.read(missing, options.labels)
    found = Codes(spell_out(finder.sheet, coding), chosen, coding)
    stated = stated_scales(found, finder, options)
    if not stated and not saved.get("stated_codes"):
        check_value_labels(found, chosen)
    if stated:
        for column, count in zip(chosen, structure.categories, strict=True):
            if column not in stated or stated[column].size not in (
                count,
                max(structure.categories),
            ):
                raise InputError(
                    f"Item `{found.sheet.names[column]}` has {count} categories. Give it that many "
                    "`codes=` or `labels=`."
                )
        lows = [stated[column].low for column in chosen]
    elif saved and not saved["labels"]:
        lows = [low for low, _ in saved["scales"]]
    else:
        lows = [first_code(found, chosen, structure.categories)] * len(chosen)
    scales = [Scale(low, low + n - 1) for low, n in zip(lows, structure.categories, strict=True)]

    reversed_in_fit = saved.get("reverse", [])
    if options.reverse is None:
        reverse = {chosen[structure.items.index(item)] for item in reversed_in_fit}
    else:
        reverse = selection.to_reverse(finder, options.reverse, chosen)
    read = assemble(
        found,
        structure,
        scales,
        id_column=_id_column(finder, options, chosen),
        reverse=reverse,
        has_stated_codes=options.has_codes,
    )
    if dropped := [item for item in reversed_in_fit if item not in read.reversed]:
        read.cautions["Not reversed"] = (
            f"The fit reversed {listed(dropped)}, but `reverse=` replaces its list. Add them, "
            "unless this file has them reversed already."
        )
    return with_background(read, saved.get("background", {}), coding)


def _item_columns(
    data: AnswerSource,
    options: ReadingOptions,
    structure: Structure,
    saved: Mapping[str, Any],
    columns: ColumnNames | None,
) -> tuple[Finder, list[int]]:
    """The sheet, and each known item's column. A sheet with the fit's long columns is long too."""
    long = saved.get("long") if options.long is None else options.long
    sheet = options.open(data, may_be_long=long is not None)
    if long is not None and (options.long is not None or _has_columns(sheet, long)):
        sheet = pivot(sheet, long).with_unasked(structure.items)
    finder = Finder(sheet)
    try:
        return finder, selection.matching(finder, structure.items, columns, saved.get("has_names"))
    except InputError:
        if not isinstance(sheet, Pivoted):
            refuse_if_long(sheet, items_are_named=False)
        raise


def _has_columns(sheet: Sheet, names: Sequence[str]) -> bool:
    return sheet.has_names and set(map(folded, names)) <= set(map(folded, sheet.names))


def _id_column(finder: Finder, options: ReadingOptions, items: Sequence[int]) -> int | None:
    """The column that names the persons. A long file's is not among the pivoted columns."""
    sheet = finder.sheet
    if not isinstance(sheet, Pivoted):
        return selection.id_column(finder, options.id, items)
    if options.id is not None and Finder(sheet.long)([options.id]) != [sheet.roles.person]:
        raise InputError("`long=` already names the persons' column. Remove `id=`.", "id")
    return None


def _unused_codes(found: Codes, scales: Mapping[int, Scale]) -> list[str]:
    """Such as "q3 (1, 5)"."""
    unused = []
    for column, counts in found.counts.items():
        low, high = scales[column]
        if absent := [code for code in range(low, high + 1) if code not in counts.index]:
            unused.append(f"{found.sheet.names[column]} ({listed(absent)})")
    return unused

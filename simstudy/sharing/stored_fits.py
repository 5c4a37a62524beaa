"""An archive's ``results/``: the fits that the folder shows, with nothing private in them."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from simstudy.design.layout import Layout
from simstudy.design.plan import Plan
from simstudy.sharing.inventory import Inventory, normal
from simstudy.sharing.privacy import Privacy
from simstudy.store.files import read_table, write_json, write_table
from simstudy.store.manifest import layout_path
from simstudy.store.outputs import Outputs
from simstudy.store.records import Record
from simstudy.store.study import Stored

_MESSAGES = ("error", "warnings", "traceback")


def copy_results(
    stored: Stored, packed: Plan | None, inventory: Inventory, privacy: Privacy, folder: Path
) -> None:
    """``packed`` is the plan of the archive's design file, if it has one."""
    for name in ("layouts", "fits"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    manifest = privacy.scrubbed(stored.manifest) | {"array": None, "working_folder": "."}
    if packed is None:
        layout = Layout.from_json(privacy.scrubbed(stored.layout.to_json()))
    else:
        layout = _under_stored_keys(packed.layout, stored.layout)
        manifest |= {
            "name": packed.name,
            "design": packed.record(),
            "variants": packed.variants,
            "settings": privacy.scrubbed(packed.settings),
            "design_folders": [".."],
        }
    write_json(layout_path(folder, layout.name), layout.to_json(), indent=None)
    write_json(folder / "manifest.json", manifest | {"layout": layout.name})
    for owner in (layout.generator, *layout.methods):
        _relocated(Record.read(stored.path, owner.key), inventory).write(folder, owner.key)
    _copy_fits(stored, privacy, folder / "fits")
    outputs = Outputs.read(stored.path)
    Outputs(choices=outputs.choices, overruled=outputs.overruled).save(folder)


def _under_stored_keys(packed: Layout, stored: Layout) -> Layout:
    conditions = zip(packed.conditions, stored.conditions, strict=True)
    methods = zip(packed.methods, stored.methods, strict=True)
    return replace(
        packed,
        generator=replace(packed.generator, key=stored.generator.key),
        conditions=[replace(new, key=old.key) for new, old in conditions],
        methods=[replace(new, key=old.key) for new, old in methods],
    )


def _relocated(record: Record, inventory: Inventory) -> Record:
    """An input that the archive has no place for is left to the spot check."""
    places = {
        file.path: file.place
        for file in inventory.files
        if file.is_redirected and not file.is_secret
    }
    inputs = {}
    for name, entry in record.inputs.items():
        path = normal(record.locate(name, inventory.home))
        is_own_folder = path.is_dir() and path.is_relative_to(inventory.home)
        if place := name if is_own_folder else places.get(path):
            inputs[place] = entry | {"path": place}
    scratch = [name for name in record.scratch if not name.startswith(os.pardir)]
    return replace(record, inputs=inputs, scratch=scratch)


def _copy_fits(stored: Stored, privacy: Privacy, folder: Path) -> None:
    """A file keeps its name, which says which run made it."""
    entries = np.sort(stored.entries[["file", "row"]], order=["file", "row"])
    files, starts = np.unique(entries["file"], return_index=True)
    for file, rows in zip(files, np.split(entries["row"], starts[1:]), strict=True):
        path = stored.index.files[file]
        table = read_table(path, None, []).take(rows)
        for name in _MESSAGES:
            coded = table[name].combine_chunks().dictionary_encode()
            texts = pa.array(privacy.scrubbed(coded.dictionary.to_pylist()), pa.string())
            table = table.set_column(
                table.column_names.index(name), name, texts.take(coded.indices)
            )
        write_table(folder / path.name, table)

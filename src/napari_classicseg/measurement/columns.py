"""Tables with typed columns. No other module formats headers or converts their units."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import InputError
from ..core.result import ResultKind
from ..core.units import LENGTH_UNITS, PIXEL_UNIT, get_unit_ratio

if TYPE_CHECKING:
    import pandas as pd

#: The role of a column, in display order. An "identity" identifies the row. A "parent" is a label
#: of another step, and "children" counts that step's objects. An "own" column comes from the
#: method. The values are stored in the tables of a batch.
Purpose = Literal[
    "identity", "size", "ratio", "children", "parent", "own", "mean", "shape", "intensity",
    "position", "detail",
]  # fmt: skip
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Quantity:
    """The name and the unit of a column. The field names are keys in stored tables."""

    name: str
    power: int = 0  #: The exponent of the unit of length: 1 for a length, 3 for a volume.
    channel: str = ""
    purpose: Purpose = "detail"
    unit: str = ""  #: A unit that is not a length, such as "s" or "%".
    per: str = ""  #: The denominator of a rate: "s" or "frame".
    #: The key of another column. In a table that has that column but not this one, this one is 0.
    part_of: str = ""

    @property
    def key(self) -> str:
        """Its name in recipes: the header without the unit."""
        return f"{self.name} ({self.channel})" if self.channel else self.name

    def format_unit(self, length_unit: str) -> str:
        """Return its complete unit, such as "µm²" or "µm/s", or "" if it has none."""
        symbol = length_unit if self.power else ""
        if self.power not in (0, 1):
            symbol += str(self.power).translate(_SUPERSCRIPTS)
        symbol = f"{symbol} {self.unit}".strip()
        return f"{symbol or 1}/{self.per}" if self.per else symbol

    def format_header(self, length_unit: str) -> str:
        """Return its key followed by its unit, such as "area (µm²)"."""
        symbol = self.format_unit(length_unit)
        return f"{self.key} ({symbol})" if symbol else self.key


def create_identity_quantity(name: str, unit: str = "") -> Quantity:
    """Return the quantity of a column that identifies its row, such as "label" or "frame"."""
    return Quantity(name, purpose="identity", unit=unit)


def sort_by_purpose(quantities: Iterable[Quantity]) -> list[Quantity]:
    """Sort stably into the order of `Purpose`."""
    return sorted(quantities, key=lambda quantity: get_args(Purpose).index(quantity.purpose))


def create_unknown_column_error(key: object, valid_keys: Collection[str]) -> InputError:
    """Return an error that suggests the `valid_keys` most similar to `key`, or else all."""
    suggestions = difflib.get_close_matches(str(key), valid_keys, n=4, cutoff=0.5) or valid_keys
    return InputError(
        f"There is no column {key!r}. Give a name without its unit, such as: "
        f"{', '.join(suggestions)}."
    )


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length. `table["area"]` returns a column by its `Quantity.key`."""

    columns: Mapping[Quantity, np.ndarray]
    unit: str = PIXEL_UNIT  #: Of length.
    kind: ResultKind = "regions"  #: Of the labels in its rows.
    #: For each frame, the number of pixels that were searched.
    searched_pixel_counts: Sequence[int] = ()

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __contains__(self, key: str) -> bool:
        return any(quantity.key == key for quantity in self.columns)

    def __getitem__(self, key: str) -> np.ndarray:
        return self.columns[self.get_quantity(key)]

    def get_quantity(self, key: str) -> Quantity:
        """Return the quantity that has `key`, or raise an `InputError`."""
        quantities_by_key = {quantity.key: quantity for quantity in self.columns}
        if key not in quantities_by_key:
            raise create_unknown_column_error(key, quantities_by_key)
        return quantities_by_key[key]

    def get_header(self, key: str) -> str:
        return self.get_quantity(key).format_header(self.unit)

    def find_quantities(self, *purposes: Purpose) -> list[Quantity]:
        """Return the quantities that have one of `purposes`, in column order."""
        return [quantity for quantity in self.columns if quantity.purpose in purposes]

    @property
    def size_quantity(self) -> Quantity:
        """The area or the volume."""
        return self.find_quantities("size")[0]

    def to_display_unit(self, quantity: Quantity) -> tuple[np.ndarray, str]:
        """Return a column and its unit symbol, with volumes in mm³ or cm³ converted to mL."""
        is_volume = quantity.purpose in ("size", "own") and quantity.power == 3 and not quantity.per
        if is_volume and self.unit in ("mm", "cm"):
            return self.columns[quantity] / (1000 if self.unit == "mm" else 1), "mL"
        return self.columns[quantity], quantity.format_unit(self.unit)

    def select_rows(self, index: np.ndarray | Sequence[int] | slice) -> Table:
        """Return the rows that a slice, an array of indices or a boolean mask selects."""
        columns = {quantity: values[index] for quantity, values in self.columns.items()}
        return replace(self, columns=columns)

    def with_columns(self, columns: Mapping[Quantity, np.ndarray]) -> Table:
        """Append `columns`, or replace those that have an equal quantity."""
        return replace(self, columns={**self.columns, **columns})

    def with_constant_columns(self, values_by_name: Mapping[str, ArrayLike | None]) -> Table:
        """Prepend identity columns that hold one value each, such as the image's name."""
        constant_columns = {
            create_identity_quantity(name): np.full(len(self), value)
            for name, value in values_by_name.items()
        }
        return replace(self, columns={**constant_columns, **self.columns})

    def with_sorted_columns(self) -> Table:
        """Reorder the columns into the order of `Purpose`."""
        columns = {quantity: self.columns[quantity] for quantity in sort_by_purpose(self.columns)}
        return replace(self, columns=columns)

    def with_unit(self, unit: str) -> Table:
        """Convert the lengths to `unit`. A table in pixels or another such unit is unchanged."""
        ratio = get_unit_ratio(self.unit, unit)
        if ratio is None:
            return self
        converted_columns = {
            quantity: values * ratio**quantity.power
            for quantity, values in self.columns.items()
            if quantity.power
        }
        return replace(self.with_columns(converted_columns), unit=unit)

    def to_pandas(self) -> pd.DataFrame:
        """Return a data frame with headers. Volumes in mm³ or cm³ are given in mL too."""
        import pandas as pd

        columns = {}
        for quantity, values in self.columns.items():
            columns[quantity.format_header(self.unit)] = values
            display_values, display_unit = self.to_display_unit(quantity)
            if display_unit != quantity.format_unit(self.unit):
                columns[f"{quantity.key} ({display_unit})"] = display_values
        return pd.DataFrame(columns)

    def to_json_data(self) -> dict[str, object]:
        """Return the table in the stored format of a batch."""
        columns = [
            asdict(quantity) | {"values": values.tolist()}
            for quantity, values in self.columns.items()
        ]
        return {
            "columns": columns,
            "unit": self.unit,
            "kind": self.kind,
            "searched": list(self.searched_pixel_counts),
        }

    @classmethod
    def from_json_data(cls, data: Mapping[str, Any]) -> Table:
        """Invert `to_json_data`."""
        columns = {}
        for quantity_fields in map(dict, data["columns"]):
            values = np.array(quantity_fields.pop("values"))
            columns[Quantity(**quantity_fields)] = values
        table_fields = {**data, "columns": columns}
        searched_pixel_counts = table_fields.pop("searched", ())
        return cls(**table_fields, searched_pixel_counts=searched_pixel_counts)


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Join the rows of tables that have the same unit, such as those of the frames of a series."""
    nonempty_tables = _select_nonempty(tables)
    columns = {
        quantity: np.concatenate(
            [_get_column_or_default(table, quantity) for table in nonempty_tables]
        )
        for quantity in _collect_quantities(nonempty_tables)
    }
    searched_pixel_counts = [count for table in tables for count in table.searched_pixel_counts]
    return replace(tables[0], columns=columns, searched_pixel_counts=searched_pixel_counts)


def concatenate_to_dataframe(tables: Sequence[Table], unit: str | None = None) -> pd.DataFrame:
    """Join the rows of the tables of several images, with one column for each quantity.

    Lengths are in `unit`, by default the first physical unit among `tables`. Lengths that do not
    convert to it, such as pixels, get separate columns.
    """
    import pandas as pd

    if not tables:
        return pd.DataFrame()
    unit = unit or next((table.unit for table in tables if table.unit in LENGTH_UNITS), PIXEL_UNIT)
    nonempty_tables = _select_nonempty(tables)
    quantities = _collect_quantities(nonempty_tables)
    dataframes = []
    for table in nonempty_tables:
        # A missing length is not filled with NaN, since that could add a column in another unit.
        columns = {
            quantity: _get_column_or_default(table, quantity)
            for quantity in quantities
            if quantity in table.columns or not quantity.power or quantity.part_of in table
        }
        dataframes.append(replace(table, columns=columns).with_unit(unit).to_pandas())
    return pd.concat(dataframes, ignore_index=True)


def _select_nonempty(tables: Sequence[Table]) -> Sequence[Table]:
    """Return the tables that have rows or, to provide the columns, the first table."""
    return [table for table in tables if len(table)] or tables[:1]


def _collect_quantities(tables: Iterable[Table]) -> list[Quantity]:
    """Return the union of the tables' quantities, with the identity columns first."""
    quantities = dict.fromkeys(quantity for table in tables for quantity in table.columns)
    return sorted(quantities, key=lambda quantity: quantity.purpose != "identity")


def _get_column_or_default(table: Table, quantity: Quantity) -> np.ndarray:
    """Return a column. A missing one is 0 if the table has its `part_of`, and otherwise NaN."""
    if quantity in table.columns:
        return table.columns[quantity]
    if quantity.part_of in table and quantity.unit == "%":
        return np.where(table[quantity.part_of] > 0, 0, np.nan)
    if quantity.part_of in table:
        return np.zeros(len(table), np.int64)
    # With the dtype object, NaN can be concatenated with strings and booleans.
    return np.full(len(table), np.nan, object if quantity.purpose == "identity" else float)

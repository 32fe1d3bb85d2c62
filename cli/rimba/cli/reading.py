"""The options of every command that reads a table. They are the fields of `ReadOptions`."""

from typing import Annotated

import typer

from rimba.runtime.tables.options import DateOrder, DecimalMark

TABLE_HELP = (
    "CSV, TSV, Parquet, Arrow, JSON Lines or xlsx: a file, a folder, a glob, or - for standard input."
)

_PANEL = "Reading (worked out from the file unless given)"

Encoding = Annotated[
    str | None, typer.Option(help="The text's encoding, such as windows-1252.", rich_help_panel=_PANEL)
]
Separator = Annotated[
    str | None, typer.Option(help="The character between columns, or the word tab.", rich_help_panel=_PANEL)
]
Sheet = Annotated[
    str | None, typer.Option(help="A workbook's sheet, by name or position from 1.", rich_help_panel=_PANEL)
]
Decimal = Annotated[
    DecimalMark | None, typer.Option(help="The decimal mark, which settles 1,234.", rich_help_panel=_PANEL)
]
Dates = Annotated[
    DateOrder | None,
    typer.Option(help="The order of a date, which settles 01/02/2024.", rich_help_panel=_PANEL),
]

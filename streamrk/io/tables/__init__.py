"""Tables from files and pipes. docs/tables.md lists the forms and the limits."""

from streamrk.io.tables.files import TableFile, read_table
from streamrk.io.tables.pipe import read_pipe
from streamrk.io.tables.table import Table
from streamrk.io.tables.typed import table_of

__all__ = ["Table", "TableFile", "read_pipe", "read_table", "table_of"]

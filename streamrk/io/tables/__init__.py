"""Tables from files and pipes. docs/tables.md lists the forms and the limits."""

from streamrk.io.tables.files import read_table, table_of
from streamrk.io.tables.pipe import read_pipe
from streamrk.io.tables.table import Table

__all__ = ["Table", "read_pipe", "read_table", "table_of"]

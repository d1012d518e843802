from .builder import TableBuilder, TableRequest
from .definition import list_shipped_tables, load_table
from .renderers import render_markdown

__all__ = ["TableBuilder", "TableRequest", "list_shipped_tables", "load_table", "render_markdown"]

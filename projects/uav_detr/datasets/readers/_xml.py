"""Read XML label files."""

import re
from pathlib import Path
from typing import TypeAlias

from lxml import etree

from ...errors import UserError
from ..findings import format_location
from ._text import MAX_LABEL_BYTES, read_bytes

Element: TypeAlias = etree._Element


def read_xml(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> Element:
    """Return the root element, with tags in lower case and without namespaces. Entities are rejected."""
    data = read_bytes(path, max_bytes)
    # Nothing may precede the declaration, so leading blank lines move behind it and line numbers stay the same.
    data = re.sub(rb"\A(\s+)(<\?xml.*?\?>)", rb"\2\1", data)
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        raise UserError(f"{format_location(path, error.lineno or 1)}: not valid XML: {error.msg}") from None
    dtd = root.getroottree().docinfo.internalDTD
    if (dtd is not None and dtd.entities()) or parser.error_log.filter_types(etree.ErrorTypes.WAR_UNDECLARED_ENTITY):
        raise UserError(f"{format_location(path, root.sourceline)}: XML entities are not supported")
    for element in root.iter():
        if (tag := element.tag.rpartition("}")[2].lower()) != element.tag:
            element.tag = tag
    return root


def get_text(element: Element, path: str) -> str:
    """Return the stripped text of the subelement at `path`, or "" if there is none."""
    return element.findtext(path, "").strip()
